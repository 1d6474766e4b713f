//! A map and a set in a sorted list, for up to some thousands of items.
//!
//! Each kind of `BTreeMap` takes a tenth of a second to compile, and every user compiles this crate.
//! So the library keeps B-trees for large sets of names, and uses these for the rest.

use std::borrow::Borrow;
use std::ops::Deref;

/// Where `key` is, or else where it belongs, among `count` items that `compare` sets against it.
fn search(count: usize, compare: &dyn Fn(usize) -> std::cmp::Ordering) -> Result<usize, usize> {
    let (mut low, mut high) = (0, count);
    while low < high {
        let middle = low + (high - low) / 2;
        match compare(middle) {
            std::cmp::Ordering::Less => low = middle + 1,
            std::cmp::Ordering::Equal => return Ok(middle),
            std::cmp::Ordering::Greater => high = middle,
        }
    }
    Err(low)
}

/// It reads as a slice of pairs, in the order of their keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SmallMap<K, V>(Vec<(K, V)>);

impl<K, V> Default for SmallMap<K, V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K, V> Deref for SmallMap<K, V> {
    type Target = [(K, V)];

    fn deref(&self) -> &[(K, V)] {
        &self.0
    }
}

impl<K: Ord, V> SmallMap<K, V> {
    fn place<Q: Ord + ?Sized>(&self, key: &Q) -> Result<usize, usize>
    where
        K: Borrow<Q>,
    {
        search(self.0.len(), &|at| self.0[at].0.borrow().cmp(key))
    }

    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        match self.place(key) {
            Ok(at) => Some(&self.0[at].1),
            Err(_) => None,
        }
    }

    /// Sets the value of `key`, and gives the one that it had.
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        match self.place(&key) {
            Ok(at) => Some(std::mem::replace(&mut self.0[at].1, value)),
            Err(at) => {
                self.0.insert(at, (key, value));
                None
            }
        }
    }

    /// The value of `key`, which `make` gives if it has none yet.
    pub fn get_or_insert(&mut self, key: K, make: impl FnOnce() -> V) -> &mut V {
        let at = match self.place(&key) {
            Ok(at) => at,
            Err(at) => {
                self.0.insert(at, (key, make()));
                at
            }
        };
        &mut self.0[at].1
    }

    pub fn retain(&mut self, keep: impl Fn(&K, &V) -> bool) {
        self.0.retain(|(key, value)| keep(key, value));
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        Some(self.0.remove(self.place(key).ok()?).1)
    }
}

/// It reads as a sorted slice.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SmallSet<T>(Vec<T>);

impl<T> Default for SmallSet<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for SmallSet<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: Ord> SmallSet<T> {
    /// Says whether it is new.
    pub fn insert(&mut self, item: T) -> bool {
        let Err(at) = search(self.0.len(), &|at| self.0[at].cmp(&item)) else {
            return false;
        };
        self.0.insert(at, item);
        true
    }

    pub fn extend(&mut self, items: impl IntoIterator<Item = T>) {
        for item in items {
            self.insert(item);
        }
    }

    pub fn into_vec(self) -> Vec<T> {
        self.0
    }
}

impl<T: Ord> FromIterator<T> for SmallSet<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut set = Self::default();
        set.extend(items);
        set
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::collections::{BTreeMap, BTreeSet};

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn they_act_as_b_trees_do(steps in prop::collection::vec((0..4, 0..20, 0..9), 0..60)) {
            let (mut small, mut tree) = (SmallMap::default(), BTreeMap::new());
            for &(action, key, value) in &steps {
                match action {
                    0 => prop_assert_eq!(small.insert(key, value), tree.insert(key, value)),
                    1 => prop_assert_eq!(small.remove(&key), tree.remove(&key)),
                    2 => prop_assert_eq!(small.get(&key), tree.get(&key)),
                    _ => prop_assert_eq!(small.get_or_insert(key, || value), tree.entry(key).or_insert(value)),
                }
            }
            prop_assert_eq!(small.to_vec(), Vec::from_iter(tree));
            let set = SmallSet::from_iter(steps.clone()).into_vec();
            prop_assert_eq!(set, Vec::from_iter(BTreeSet::from_iter(steps)));
        }
    }
}
