//! Asks more about the sites that are not proved: whether they stay in their storage, and where their columns end.

use itertools::Itertools;
use num_integer::Integer;
use rustc_hash::FxHashMap;

use super::kernel::{Error, Ttir};
use super::launch::{LimitKind, Meaning};
use super::masks::Ends;
use super::pointers::Traced;
use super::reader::{Scope, Visit, read};
use super::rows::{Part, Split, Splitter};
use crate::host::{Bound, Counterexample, Role, Subject};
use crate::ssa::Id;

/// The column of a site within one kind of row.
pub struct Column {
    pub split: Split,
    pub limit: LimitKind,
    /// The ends of the row that it may pass.
    pub open: Ends,
    /// A lane whose row is in the tensor, and which its column takes outside. That shows that the mask is missing, and
    /// that the kernel does not mean to go on into the next row.
    pub overrun: Option<Counterexample>,
    /// There is such a lane, or there would be if it were known which rows are reached.
    pub lacks_mask: bool,
    /// Whether nothing but its own extent tells it from a block of a flat kernel.
    may_be_flat: bool,
    /// How far apart the starts of its rows are, and their width if that is known.
    step: i64,
    width: Option<i64>,
    /// The `arange` that it has and that the site's mask has not, with its length.
    block: Option<(Id, i64)>,
}

#[derive(Default)]
pub struct Doubts {
    pub is_in_storage: bool,
    /// Whether it may leave its tensor and stay in the storage, where the user has not said which of them counts.
    pub is_ambiguous: bool,
    /// Innermost first.
    pub columns: Vec<Column>,
    /// Whether a pitch differs among the launches of the scope, so that columns were not looked at.
    pub has_varying_pitch: bool,
}

/// The positions of the answers about one site.
#[derive(Default)]
struct Questions {
    storage: Option<[usize; 2]>,
    /// Whether a column fits, whether it ever does, whether it takes a lane outside, and whether it stays in the blocks
    /// that cover a row. A flat kernel's has none.
    columns: Vec<Option<[usize; 4]>>,
}

fn ask_about_column(visit: &mut Visit, parts: [Id; 2], column: &Column) -> Option<[usize; 4]> {
    let ([row, index], size) = (parts.map(|part| visit.im.get(part)), visit.limit(column.limit));
    // Blocks that lie end to end are one run, wherever that starts.
    let range = visit.im.p.range(index);
    let is_flat = column.may_be_flat && range.hi - range.lo < column.step.into();
    (!is_flat).then_some(())?;
    let covered =
        column.block.zip(column.width).map_or(0, |((_, block), width)| Integer::next_multiple_of(&width, &block));
    let covered = visit.im.p.int(covered);
    let fits = Bound { role: Role::Inside, index, size, subject: Subject::Row(visit.site.argument) };
    let ends = [LimitKind::Start, LimitKind::End];
    let [row_inside, inside] = [row, visit.offset].map(|offset| visit.between(offset, ends));
    let [has_row, is_inside, does_fit] = [row_inside, inside, fits].map(|bound| visit.holds(bound));
    let (is_outside, never) = (visit.im.p.not(is_inside), Bound { size: visit.im.p.int(0), ..fits });
    let in_blocks = Bound { size: covered, ..fits };
    let questions = [(&[][..], fits), (&[does_fit], never), (&[has_row, is_outside], fits), (&[], in_blocks)];
    Some(questions.map(|(given, bound)| visit.ask(given, vec![bound])))
}

impl Ttir {
    /// For each of the sites with these numbers.
    pub(super) fn doubts(
        &self,
        traced: &Traced,
        scope: Scope,
        open: &[usize],
    ) -> Result<FxHashMap<usize, Doubts>, Error> {
        let (constants, mut further) = (scope.constants(), traced.clone());
        let (mut splitter, mut parts) = (Splitter::new(&traced.body, &constants), FxHashMap::default());
        let mut doubts: FxHashMap<usize, Doubts> = open.iter().map(|&number| (number, Doubts::default())).collect();
        for &number in open {
            let (site, own) = (&self.sites[number], doubts.entry(number).or_default());
            let tensor =
                constants.tensor(site.argument).filter(|_| self.pointee_bytes(site.argument) == Some(site.bytes));
            for (row, &[pitch, width]) in tensor.iter().flat_map(|tensor| tensor.rows.iter().enumerate()) {
                own.has_varying_pitch |= pitch.is_none();
                let Some((split, step)) = pitch.and_then(|pitch| splitter.split(site.pointer, pitch)) else { continue };
                let counts_gaps = tensor.is_some_and(|tensor| tensor.meaning == Some(Meaning::Storage));
                let limit = LimitKind::Columns { row, pitches: (step > 1 || counts_gaps).then_some(step) };
                parts
                    .entry(split.clone())
                    .or_insert_with(|| [Part::Row, Part::Column].map(|part| split.trace(&mut further.body, part)));
                own.columns.push(Column {
                    may_be_flat: step > 1 || splitter.has_constant_pitch(&split),
                    block: splitter.unmasked_block(&split, site.mask).filter(|_| step == 1),
                    step: step * pitch.unwrap_or(1),
                    width: if counts_gaps { pitch } else { width },
                    split,
                    limit,
                    open: Ends::NONE,
                    overrun: None,
                    lacks_mask: false,
                });
            }
        }

        let mut questions = FxHashMap::<usize, Questions>::default();
        let mut model = read(self, &further, scope, &mut |visit| {
            let Some(Doubts { columns, .. }) = doubts.get(&visit.number) else { return };
            let own = questions.entry(visit.number).or_default();
            own.columns = columns.iter().map(|column| ask_about_column(visit, parts[&column.split], column)).collect();
            let has_more =
                |tensor: &&super::launch::Tensor<_>| tensor.storage != tensor.span || !tensor.gaps.is_empty();
            if visit.launch.tensor(visit.site.argument).filter(has_more).is_some_and(|tensor| tensor.meaning.is_none())
            {
                let (storage, tensor) =
                    (visit.between(visit.offset, [LimitKind::StorageStart, LimitKind::StorageEnd]), visit.bounds());
                let is_in_storage = visit.holds(storage);
                own.storage = Some([visit.ask(&[], vec![storage]), visit.ask(&[is_in_storage], tensor)]);
            }
        });
        let findings = model.program.findings(true)?.into_iter().flatten().collect_vec();

        for (number, Questions { storage, columns }) in questions {
            let own = doubts.entry(number).or_default();
            if let Some([inside, agree]) = storage {
                (own.is_in_storage, own.is_ambiguous) = (findings[inside].is_proved(), !findings[agree].is_proved());
            }
            let mut answers = columns.into_iter();
            own.columns.retain_mut(|column| {
                let Some([fits, never_fits, overrun, in_blocks]) = answers.next().flatten() else { return false };
                column.open =
                    if findings[fits].undefined.is_empty() { Ends::of(&findings[fits].open) } else { Ends::BOTH };
                column.overrun = findings[overrun].counterexample.clone().filter(|_| !findings[never_fits].is_proved());
                column.block = column.block.filter(|_| column.overrun.is_some() || findings[in_blocks].is_proved());
                true
            });
        }
        // A block that is several rows long may be meant so, unless it is seen to overrun at another site.
        let columns = doubts.values().flat_map(|own| &own.columns);
        let seen =
            columns.filter(|column| column.overrun.is_some()).map(|column| (column.block, column.width)).collect_vec();
        for column in doubts.values_mut().flat_map(|own| &mut own.columns) {
            let is_padded = column
                .block
                .zip(column.width)
                .is_some_and(|((_, block), width)| block % width != 0 || seen.contains(&(column.block, column.width)));
            column.lacks_mask = column.overrun.is_some() || column.open.upper && is_padded;
        }
        Ok(doubts)
    }
}
