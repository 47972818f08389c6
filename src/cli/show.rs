//! A buffer, for a person to read.

use itertools::Itertools;
use tileguard::ir::{Elements, Layout, Number};

const SHOWN_COLUMNS: usize = 64;
const SHOWN_ROWS: usize = 32;

/// A line for each row.
pub fn buffer(name: &str, elements: &Elements, layout: &Layout) -> String {
    let Some((&columns, outer)) = layout.dims.split_last().filter(|_| !elements.is_empty()) else {
        return format!(
            "{name} = [{}]\n",
            elements.values().map(|it| Number::decode(it, elements.element())).join(", ")
        );
    };
    let row = |start: Vec<i64>| {
        let value = |column| {
            let at = layout.flatten(start.iter().chain([&column]).map(|&index| index.into()));
            Number::decode(elements.get(at as usize), elements.element())
        };
        let (shown, more) = ((0..columns).take(SHOWN_COLUMNS).map(value).join(", "), columns - SHOWN_COLUMNS as i64);
        let subscript = if start.is_empty() { String::new() } else { format!("[{}, :]", start.iter().join(", ")) };
        format!(
            "{name}{subscript} = [{shown}{}]\n",
            if more > 0 { format!(", and {more} more") } else { String::new() }
        )
    };
    let shown = outer.iter().map(|&size| 0..size).multi_cartesian_product().take(SHOWN_ROWS).map(row).join("");
    match outer.iter().fold(1i64, |rows, &size| rows.saturating_mul(size)) - SHOWN_ROWS as i64 {
        more @ 1.. => format!("{shown}and {more} more rows of {name}\n"),
        _ => shown,
    }
}
