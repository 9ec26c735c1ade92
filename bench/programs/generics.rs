// Much to check, instantiate and optimise, from little text.
use std::collections::{BTreeMap, HashMap};

macro_rules! tables {
    ($($name:ident: $key:ty),*) => {$(
        pub mod $name {
            use super::*;

            #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
            pub struct Row { key: $key, label: String, links: Vec<Option<$key>> }

            pub fn summary(rows: &[Row]) -> String {
                let mut groups: BTreeMap<$key, Vec<Row>> = BTreeMap::new();
                for row in rows.iter().filter(|row| !row.links.is_empty()) {
                    groups.entry(row.key).or_default().push(row.clone());
                }
                let sizes: HashMap<_, _> = groups.values().flatten().map(|row| (row, row.label.len())).collect();
                let mut sorted: Vec<_> = sizes.into_iter().collect();
                sorted.sort();
                format!("{:?}", sorted)
            }
        }
    )*};
}

tables!(a: u8, b: u16, c: u32, d: u64, e: i32, f: char);
