"""Checks the installed extension against the torch beside it."""

import torch  # isort: split

import fast_scale


def main() -> None:
    version = fast_scale.runtime_version()
    release = f"{version // 1000}.{version % 1000 // 10}"
    assert release == torch.version.cuda, (release, torch.version.cuda)
    print(f"the extension runs on torch's CUDA {release}")

    if not torch.cuda.is_available():
        print("SKIPPED the launch: it needs a GPU")
        return
    values = torch.arange(1025.0, device="cuda")
    expected = values * 3
    fast_scale.scale_(values, 3)
    assert torch.equal(values, expected)


if __name__ == "__main__":
    main()
