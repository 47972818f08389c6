//! Says at which larger size a launch would overflow.

use itertools::Itertools;

use super::amounts::{Amounts, Reach};
use super::flow::Source;
use super::kernel::Ttir;
use super::launch::{Argument, Launch};
use super::reader::{Scope, read};
use super::syntax::integer_bits;
use crate::Place;
use crate::ir::limits;

/// Nearly any loop overflows if its end is close to 2^31, which is not worth a forecast.
const LARGEST_LIKELY_SIZE: i64 = 1 << 30;

/// Where a launch that is proved would first overflow, if it grew.
#[derive(Clone, Debug, PartialEq)]
pub struct Forecast {
    /// Such as `*`.
    pub operator: &'static str,
    pub place: Place,
    /// What grows: `num_programs(0)`, or the name of an argument.
    pub quantity: String,
    /// In this launch, and in the least that overflows.
    pub values: [i64; 2],
    /// The argument that the offset is into, and its elements in this launch.
    pub buffer: String,
    pub elements: i64,
}

impl Ttir {
    /// Grows each axis of the grid, and each argument that ends a loop, until ranges no longer show that all offsets fit.
    pub fn forecast(&self, launch: &Launch) -> Option<Forecast> {
        let amounts = Amounts::new(&self.body);
        let suspects = |launch: &Launch| read(self, &self.traced, Scope::exact(launch), &mut |_| {}).suspects.signed;
        let (parts, known) = (
            self.sites.iter().map(|site| amounts.parts([site.pointer], Reach::ALL_BUT_HASHES)).collect_vec(),
            suspects(launch),
        );
        let culprit = |launch: &Launch| {
            let mut new = suspects(launch).into_iter().filter(|id| !known.contains(id)).sorted();
            new.find_map(|id| Some((id, parts.iter().position(|parts| parts.contains(&id))?)))
        };
        let ends = amounts
            .flow
            .sources
            .values()
            .filter_map(|source| if let Source::Counter(op) = source { Some(op.operands[1]) } else { None });
        let ends = ends.filter(|&end| integer_bits(&self.body.tables.types[end]) == Some(32)).collect_vec();
        let integers = self.body.arguments().iter().positions(|argument| ends.contains(argument)).map(Err);
        let forecast = |knob: Result<usize, usize>| {
            let (quantity, now, most) = match (knob, knob.err().and_then(|at| launch.arguments.get(at))) {
                (Ok(axis), _) => (format!("num_programs({axis})"), launch.grid[axis], limits::GRID[axis]),
                (Err(at), Some(&Argument::Integer(value))) => (self.name(at).into(), value, LARGEST_LIKELY_SIZE),
                _ => return None,
            };
            let grown = |value| {
                let mut launch = launch.clone();
                match knob {
                    Ok(axis) => launch.grid[axis] = value,
                    Err(at) => launch.arguments[at] = Argument::Integer(value),
                }
                culprit(&launch)
            };
            let (mut fits, mut overflows, mut first) = (now.max(1), most, grown(most)?);
            while overflows - fits > 1 {
                let middle = fits + (overflows - fits) / 2;
                match grown(middle) {
                    Some(found) => (overflows, first) = (middle, found),
                    None => fits = middle,
                }
            }
            let ((operator, _, place), argument) = (self.describe_overflow(first.0), self.sites[first.1].argument);
            let elements = launch.tensor(argument).map_or(0, |tensor| tensor.span[1] - tensor.span[0]);
            let (values, buffer) = ([now.max(1), overflows], self.name(argument).into());
            // Ranges are too wide after a division. That shows as an overflow in a tensor that would still be small.
            let grown_elements = elements.saturating_mul(overflows) / values[0];
            (grown_elements >= LARGEST_LIKELY_SIZE / 4).then_some(Forecast {
                operator,
                place,
                quantity,
                values,
                buffer,
                elements,
            })
        };
        (0..3).map(Ok).chain(integers).filter_map(forecast).min_by_key(|found| found.values[1] / found.values[0])
    }
}
