//! Asks more about the sites that are not proved: whether they stay in their storage, and where their columns end.

use itertools::Itertools;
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
    /// Whether a column fits, whether it ever does, and whether it takes a lane outside.
    columns: Vec<[usize; 3]>,
}

fn ask_about_column(visit: &mut Visit, [row, column]: [Id; 2], limit: LimitKind) -> [usize; 3] {
    let (row, index, size) = (visit.im.get(row), visit.im.get(column), visit.limit(limit));
    let fits = Bound { role: Role::Inside, index, size, subject: Subject::Row(visit.site.argument) };
    let ends = [LimitKind::Start, LimitKind::End];
    let [row_inside, inside] = [row, visit.offset].map(|offset| visit.between(offset, ends));
    let [has_row, is_inside, does_fit] = [row_inside, inside, fits].map(|bound| visit.holds(bound));
    let (is_outside, never) = (visit.im.p.not(is_inside), Bound { size: visit.im.p.int(0), ..fits });
    [visit.ask(&[], vec![fits]), visit.ask(&[does_fit], vec![never]), visit.ask(&[has_row, is_outside], vec![fits])]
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
            for (row, &[pitch, _]) in tensor.iter().flat_map(|tensor| tensor.rows.iter().enumerate()) {
                own.has_varying_pitch |= pitch.is_none();
                let Some((split, step)) = pitch.and_then(|pitch| splitter.split(site.pointer, pitch)) else { continue };
                let counts_gaps = tensor.is_some_and(|tensor| tensor.meaning == Some(Meaning::Storage));
                let limit = LimitKind::Columns { row, pitches: (step > 1 || counts_gaps).then_some(step) };
                parts
                    .entry(split.clone())
                    .or_insert_with(|| [Part::Row, Part::Column].map(|part| split.trace(&mut further.body, part)));
                own.columns.push(Column { split, limit, open: Ends::NONE, overrun: None });
            }
        }

        let mut questions = FxHashMap::<usize, Questions>::default();
        let mut model = read(self, &further, scope, &mut |visit| {
            let Some(Doubts { columns, .. }) = doubts.get(&visit.number) else { return };
            let own = questions.entry(visit.number).or_default();
            own.columns =
                columns.iter().map(|column| ask_about_column(visit, parts[&column.split], column.limit)).collect();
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
            for (column, [fits, never_fits, overrun]) in own.columns.iter_mut().zip(columns) {
                column.open =
                    if findings[fits].undefined.is_empty() { Ends::of(&findings[fits].open) } else { Ends::BOTH };
                column.overrun = findings[overrun].counterexample.clone().filter(|_| !findings[never_fits].is_proved());
            }
        }
        Ok(doubts)
    }
}
