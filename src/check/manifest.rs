//! Finding and reading a `Cargo.toml`.

use std::path::{Path, PathBuf};

use cudalock_core::model::{Code, Finding};
use cudalock_core::system::files;
use toml::de::{DeTable, DeValue};
use toml::{Table, Value};

/// The nearest `Cargo.toml` in `folder` or above it.
pub fn nearest(folder: &Path) -> Option<PathBuf> {
    folder
        .ancestors()
        .map(|ancestor| ancestor.join("Cargo.toml"))
        .find(|manifest| manifest.is_file())
}

/// The name of the package that `manifest` describes.
pub fn package_name(manifest: &Path) -> Result<String, Finding> {
    let table = read(manifest)?;
    let name = table
        .get("package")
        .and_then(|package| package.get("name")?.as_str());
    let name = name.ok_or_else(|| {
        invalid_setting(manifest, format!("{} names no package", manifest.display()))
    })?;
    Ok(name.to_owned())
}

pub fn invalid_setting(manifest: &Path, message: String) -> Finding {
    Finding::error(Code::InvalidSetting, message).about(manifest)
}

pub fn read(path: &Path) -> Result<Table, Finding> {
    let unreadable = |reason: String| {
        invalid_setting(path, format!("{} cannot be read: {reason}", path.display()))
    };
    let bytes = files::map(path).map_err(|error| unreadable(error.to_string()))?;
    let text = std::str::from_utf8(&bytes)
        .map_err(|_| unreadable("it is not in UTF-8, as Cargo requires".to_owned()))?;
    parse(text).map_err(unreadable)
}

pub fn parse(text: &str) -> Result<Table, String> {
    let table = DeTable::parse(text).map_err(|error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        let line = before.filter(|&byte| byte == b'\n').count() + 1;
        format!("in line {line}, {}", error.message())
    })?;
    Ok(table_as_typed(table.get_ref()))
}

fn table_as_typed(table: &DeTable) -> Table {
    let entries = table.iter();
    entries
        .map(|(key, value)| (key.get_ref().to_string(), value_as_typed(value.get_ref())))
        .collect()
}

/// A value with each number as the text that was typed. As a number, the driver `580.100` is 580.1.
fn value_as_typed(value: &DeValue) -> Value {
    match value {
        DeValue::String(text) => text.as_ref().into(),
        DeValue::Integer(number) => number.to_string().into(),
        DeValue::Float(number) => number.as_str().into(),
        DeValue::Boolean(flag) => (*flag).into(),
        DeValue::Datetime(time) => Value::Datetime(*time),
        DeValue::Array(items) => Value::Array(
            items
                .iter()
                .map(|item| value_as_typed(item.get_ref()))
                .collect(),
        ),
        DeValue::Table(table) => table_as_typed(table).into(),
    }
}
