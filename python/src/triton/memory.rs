//! Remembers what each launch of a kernel needs, and learns contracts for sizes that do not repeat.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tileguard_adapters::triton::{Contract, Launch, Masks, Ttir};

use super::arguments::Key;

/// Past this many launches it starts afresh, so that it stays small.
const MAX_LAUNCHES: usize = 4096;
const MAX_CONTRACTS: usize = 16;
/// A contract is guessed from at least so many launches, and from at most so many of the last.
const SAMPLES: [usize; 2] = [3, 16];

/// The kernel as it is, or the number of a mended one with its hidden arguments.
pub type Choice = Option<(usize, Vec<i64>)>;

pub struct Variant {
    pub masks: Masks,
    /// What Triton has made of them.
    pub compiled: Arc<Ttir>,
}

/// The launches with one outline.
pub struct Outline {
    /// The tensors whose details tell them apart.
    pub detailed: Vec<usize>,
    pub choices: FxHashMap<Key, Choice>,
}

/// Launches that have needed the same.
#[derive(Default)]
struct Group {
    samples: Vec<Launch>,
    /// How many guesses have failed, and how many launches to wait before the next.
    failures: u32,
    wait: u32,
}

#[derive(Default)]
pub struct Memory {
    pub variants: Vec<Variant>,
    pub outlines: FxHashMap<Key, Outline>,
    /// Each with its variant, and the tensors whose details it is about.
    pub contracts: Vec<(Contract, Option<usize>, Vec<usize>)>,
    pub first_proved: Option<Launch>,
    /// How many launches have taken a proof, and the tensors whose details had a say in the last.
    pub proofs: usize,
    pub last_detailed: Vec<usize>,
    groups: FxHashMap<Option<usize>, Group>,
    launches: usize,
}

impl Memory {
    pub fn note_proof(&mut self, detailed: Vec<usize>) {
        (self.proofs, self.last_detailed) = (self.proofs + 1, detailed);
    }

    pub fn remember(&mut self, outline: Key, detailed: Vec<usize>, details: Key, choice: Choice) {
        self.launches += 1;
        if self.launches.is_multiple_of(MAX_LAUNCHES) {
            self.outlines.clear();
        }
        let known = self
            .outlines
            .entry(outline)
            .or_insert(Outline { detailed: detailed.clone(), choices: FxHashMap::default() });
        if known.detailed != detailed {
            *known = Outline { detailed, choices: FxHashMap::default() };
        }
        known.choices.insert(details, choice);
    }

    /// Notes a launch that has taken a proof. Gives the samples to guess a contract from, if that is due.
    pub fn sample(&mut self, variant: Option<usize>, launch: Launch) -> Option<Vec<Launch>> {
        let group = self.groups.entry(variant).or_default();
        group.samples.drain(..group.samples.len().saturating_sub(SAMPLES[1] - 1));
        group.samples.push(launch);
        group.wait = group.wait.saturating_sub(1);
        (group.samples.len() >= SAMPLES[0] && group.wait == 0).then(|| {
            group.failures += 1;
            group.wait = 1 << group.failures.min(20);
            group.samples.clone()
        })
    }

    pub fn add_contract(&mut self, contract: Contract, variant: Option<usize>, detailed: Vec<usize>) {
        self.groups.entry(variant).and_modify(|group| (group.failures, group.wait) = (group.failures - 1, 0));
        self.contracts.truncate(MAX_CONTRACTS - 1);
        self.contracts.insert(0, (contract, variant, detailed));
    }
}
