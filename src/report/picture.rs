//! Draws an illegal access against its buffer.

use crate::ir::interp::{Breach, Illegal};
use crate::ir::*;
use itertools::Itertools;

/// The most elements that are drawn, and how many of them come before the access.
const MAX_CELLS: i128 = 20;
const LEAD: i128 = 2;

/// Three lines along the axis that matters most: positions, the buffer, and the access.
pub fn draw(kernel: &Kernel, access: &Illegal) -> Option<String> {
    let place = &kernel[access.place];
    let (what, first, len, size) = match (access.breach, place.run) {
        (Breach::Axis { axis, size }, run) if run.is_none() || place.subscripts.len() > 1 => {
            (format!("axis {axis}:"), access.indices[axis].into(), place.subscripts[axis].len.unwrap_or(1), size.into())
        }
        (
            Breach::Size { .. }
            | Breach::MatrixStart
            | Breach::NotContiguous
            | Breach::Misaligned { .. }
            | Breach::SourceSize { .. },
            _,
        ) => {
            return None;
        }
        _ if place.shape().count() > 1 => return None,
        _ => {
            let (first, size) = access.flat;
            ("element".to_owned(), first, kernel.bits(place).div_ceil(kernel[place.buffer].element.bits()), size)
        }
    };
    let is_by_lane = len as usize == access.inside.len() && access.breach == Breach::Parent;
    let end = first + i128::from(len);
    let is_inside = |at: i128| match (first..end).contains(&at) && is_by_lane {
        true => access.inside[(at - first) as usize],
        false => (0..size).contains(&at),
    };
    // The part around the first element that is outside.
    let outside = (first..end).find(|&at| !is_inside(at)).unwrap_or(first);
    let start = (first - LEAD).max(outside - MAX_CELLS / 2).max(first.min(0));
    let cells = (start..(end + 1).min(start + MAX_CELLS)).collect_vec();
    let width = cells.iter().map(|at| at.to_string().len()).max()?;
    let name = &*kernel[place.buffer].name;
    let margin = what.len().max(name.chars().count()).max("access".len());
    let row = |title: &str, cell: &dyn Fn(i128) -> String| {
        let cells = cells.iter().take(80 / (width + 1)).map(|&at| format!("{:>width$}", cell(at))).join(" ");
        format!("{title:margin$} {cells}").trim_end().to_owned()
    };
    let touched = |at| {
        if !(first..end).contains(&at) {
            ""
        } else if is_inside(at) && !matches!(access.breach, Breach::Axis { .. } if place.run.is_some()) {
            "o"
        } else {
            "X"
        }
    };
    let rows = [
        row(&what, &|at| at.to_string()),
        row(name, &|at| if is_inside(at) { "#" } else { "." }.into()),
        row("access", &|at| touched(at).into()),
    ];
    Some(rows.join("\n"))
}
