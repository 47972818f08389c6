//! Guesses, from a few launches, a formula for each of their numbers. One proof then covers all launches that fit them.
//!
//! The guess is not trusted: a wrong one is either not proved, or admits few launches.

use itertools::Itertools;
use num_integer::{Integer, gcd};

use super::launch::{Launch, Quantity};
use crate::host::{Interval, Program, Value};
use crate::ir::Binary;

/// Leaves room below 2^31 for the lanes of a block that hangs over the end.
const NARROW_LIMIT: i64 = (1 << 31) - (1 << 24);
const WIDE_LIMIT: i64 = 1 << 40;

/// Of the contract's variables, by their positions.
#[derive(Clone, Copy, Debug)]
enum Formula {
    Constant(i64),
    Linear {
        variable: usize,
        times: i64,
        plus: i64,
    },
    Product {
        variables: [usize; 2],
        times: i64,
    },
    /// `cdiv(variable * scale, block) * times`
    Blocks {
        variable: usize,
        scale: i64,
        block: i64,
        times: i64,
    },
}

/// A number of the launch, divided by what it has always been a multiple of.
#[derive(Clone, Debug)]
struct Variable {
    number: usize,
    unit: i64,
    range: [i64; 2],
}

#[derive(Clone, Debug)]
pub struct Contract {
    /// All of a launch but its numbers.
    form: Launch<()>,
    variables: Vec<Variable>,
    formulas: Vec<Formula>,
}

fn numbers(launch: &Launch) -> (Launch<()>, Vec<(Quantity, i64)>) {
    let mut numbers = Vec::new();
    (launch.map(|quantity, number| numbers.push((quantity, number))), numbers)
}

fn common_divisor(values: &[i64]) -> i64 {
    values.iter().fold(0, |divisor, &value| gcd(divisor, value.max(-i64::MAX))).max(1)
}

impl Formula {
    fn value(self, of: impl Fn(usize) -> i64) -> Option<i64> {
        match self {
            Self::Constant(value) => Some(value),
            Self::Linear { variable, times, plus } => of(variable).checked_mul(times)?.checked_add(plus),
            Self::Product { variables: [a, b], times } => of(a).checked_mul(of(b))?.checked_mul(times),
            Self::Blocks { variable, scale, block, times } => {
                Integer::div_ceil(&of(variable).checked_mul(scale)?, &block).checked_mul(times)
            }
        }
    }

    fn model(self, p: &mut Program, variables: &[Value]) -> Value {
        match self {
            Self::Constant(value) => p.int(value),
            Self::Linear { variable, times, plus } => {
                let product = p.binary_int(Binary::Mul, variables[variable], times);
                p.binary_int(Binary::Add, product, plus)
            }
            Self::Product { variables: [a, b], times } => {
                let product = p.binary(Binary::Mul, variables[a], variables[b]);
                p.binary_int(Binary::Mul, product, times)
            }
            Self::Blocks { variable, scale, block, times } => {
                let size = p.binary_int(Binary::Mul, variables[variable], scale);
                let blocks = p.binary_int(Binary::CeilDiv, size, block);
                p.binary_int(Binary::Mul, blocks, times)
            }
        }
    }

    /// One that gives `wanted` in each sample. `known` has the unit of each variable, and its value in each sample.
    fn guess(wanted: &[i64], known: &[(i64, Vec<i64>)]) -> Option<Self> {
        let other = wanted.iter().position(|&value| value != wanted[0]);
        let Some(other) = other else { return Some(Self::Constant(wanted[0])) };
        let linear = |variable: usize| {
            let values = &known[variable].1;
            let times = wanted[other].checked_sub(wanted[0])?.checked_div(values[other].checked_sub(values[0])?)?;
            Some(Self::Linear { variable, times, plus: wanted[0].checked_sub(values[0].checked_mul(times)?)? })
        };
        let product = |(a, b): (usize, usize)| {
            let times = wanted[0].checked_div(known[a].1[0].checked_mul(known[b].1[0])?)?;
            Some(Self::Product { variables: [a, b], times })
        };
        let blocks = |(variable, (times, shift)): (usize, (i64, u32))| Self::Blocks {
            variable,
            scale: known[variable].0,
            block: 1 << shift,
            times,
        };
        let (variables, splits) = (0..known.len(), [1, common_divisor(wanted)].into_iter().cartesian_product(1..24));
        let mut guesses = itertools::chain!(
            variables.clone().filter_map(linear),
            variables.clone().cartesian_product(variables.clone()).filter_map(product),
            variables.cartesian_product(splits).map(blocks),
        );
        let fits = |guess: &Self| {
            (0..wanted.len()).all(|at| guess.value(|variable| known[variable].1[at]) == Some(wanted[at]))
        };
        guesses.find(fits)
    }
}

impl Contract {
    /// Guesses for the last of `samples`, from the widest on. Each has it, and the others that are of its form.
    pub fn guesses(samples: &[Launch]) -> Vec<Self> {
        let mut rows = samples.iter().rev().map(numbers).collect_vec();
        let Some((form, last)) = rows.first().cloned() else { return Vec::new() };
        rows.retain(|(own, _)| *own == form);
        let (mut known, mut variables, mut formulas) = (Vec::new(), Vec::new(), vec![Formula::Constant(0); last.len()]);
        // An argument explains a tensor, and both explain the grid.
        let rank = |&number: &usize| match last[number] {
            (Quantity::Integer(_), value) => (0, value),
            (Quantity::Grid(_), value) => (2, value),
            (_, value) => (1, value),
        };
        for number in (0..last.len()).sorted_by_key(rank) {
            let values = rows.iter().map(|(_, numbers)| numbers[number].1).collect_vec();
            formulas[number] = Formula::guess(&values, &known).unwrap_or_else(|| {
                let unit = common_divisor(&values);
                let values = values.iter().map(|value| value / unit).collect_vec();
                let range = values.iter().copied().minmax().into_option().unwrap_or_default().into();
                variables.push(Variable { number, unit, range });
                known.push((unit, values));
                Formula::Linear { variable: known.len() - 1, times: unit, plus: 0 }
            });
        }
        let seen = Self { form, variables, formulas };
        let limit = if seen.largest_number() <= NARROW_LIMIT { NARROW_LIMIT } else { WIDE_LIMIT };
        let doublings =
            (1..40).take_while(|&count| seen.widened(count, false).largest_number() <= limit).last().unwrap_or(0);
        let guesses = [(doublings, true), (doublings / 2, true), (doublings.min(2), false)].into_iter().dedup();
        guesses.filter(|_| !seen.variables.is_empty()).map(|(count, from_1)| seen.widened(count, from_1)).collect()
    }

    fn widened(&self, doublings: u32, starts_at_1: bool) -> Self {
        let mut wider = self.clone();
        for Variable { range: [least, most], .. } in &mut wider.variables {
            *least = if starts_at_1 { (*least).min(1) } else { *least };
            *most = most.saturating_mul(1 << doublings).max(*most);
        }
        wider
    }

    fn largest_number(&self) -> i64 {
        let largest =
            |formula: &Formula| formula.value(|variable| self.variables[variable].range[1]).unwrap_or(i64::MAX);
        self.formulas.iter().map(largest).max().unwrap_or(0)
    }

    pub fn admits(&self, launch: &Launch) -> bool {
        let (form, numbers) = numbers(launch);
        let value = |variable: usize| numbers[self.variables[variable].number].1 / self.variables[variable].unit;
        let is_in_range =
            |(at, variable): (usize, &Variable)| (variable.range[0]..=variable.range[1]).contains(&value(at));
        form == self.form
            && self.variables.iter().enumerate().all(is_in_range)
            && self.formulas.iter().zip(&numbers).all(|(formula, &(_, number))| formula.value(value) == Some(number))
    }

    /// The value of each number, in the order of [`Launch::map`].
    pub(super) fn model(&self, p: &mut Program) -> Vec<Value> {
        let input = |Variable { range: [least, most], .. }: &Variable| {
            p.input("size", Interval::new((*least).into(), (*most).into()))
        };
        let variables = self.variables.iter().map(input).collect_vec();
        self.formulas.iter().map(|formula| formula.model(p, &variables)).collect()
    }

    /// Whether the number at this position is the same in all launches.
    pub(super) fn constants(&self) -> impl Iterator<Item = bool> {
        self.formulas.iter().map(|formula| matches!(formula, Formula::Constant(_)))
    }
}
