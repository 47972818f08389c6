//! What is known of a launch: its grid, its integers, and where the elements of its tensors are.

use itertools::Itertools;

/// What an access has to stay in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Meaning {
    /// The elements of the tensor. The gaps of a view are none.
    Tensor,
    Storage,
}

/// A tensor as its library describes it.
pub struct Strided {
    /// The size and the stride of each, in elements.
    pub axes: Vec<[i64; 2]>,
    pub element_bytes: i64,
    /// A power of two that divides its address.
    pub alignment: i64,
    /// Where its storage starts and ends, in bytes from its pointer. `None` if it has nothing but its elements.
    pub storage: Option<[i64; 2]>,
}

/// In the elements that the kernel's pointer to it has, and from that pointer on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tensor<N = i64> {
    /// From its lowest element to past its highest.
    pub(super) span: [N; 2],
    pub(super) storage: [N; 2],
    /// For a view with gaps, outermost first: a pitch, and how much at the start of each is not a gap.
    pub(super) gaps: Vec<[N; 2]>,
    /// The same for each axis that has others inside it, with gaps or without. The innermost is first.
    pub(super) rows: Vec<[N; 2]>,
    /// Whether its axes interleave, so that `gaps` may take an element for a gap.
    pub(super) is_interleaved: bool,
    /// The widest element, in bytes, that its address suits.
    pub(super) alignment: i64,
    /// `None` if the user has not chosen.
    pub(super) meaning: Option<Meaning>,
    pub(super) contents: Option<Contents>,
}

/// What is known of the integers in a dense tensor that the kernel does not write.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Contents {
    All(Vec<i64>),
    Between([i64; 2]),
    /// Offsets with their values. The model has only the runs that read no other, so it is good for counterexamples.
    Samples(Vec<[i64; 2]>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Argument<N = i64> {
    /// It may be anything.
    Unknown,
    Integer(N),
    Tensor(Tensor<N>),
    /// A hidden argument of a masked kernel.
    Limit(Limit),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Launch<N = i64> {
    pub grid: [N; 3],
    /// By the position in the TTIR.
    pub arguments: Vec<Argument<N>>,
}

/// A number that a bound compares with, in elements of so many bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Limit {
    pub(super) argument: usize,
    pub(super) kind: LimitKind,
    pub(super) bytes: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum LimitKind {
    /// These two follow the tensor's meaning.
    Start,
    End,
    StorageStart,
    StorageEnd,
    Pitch(usize),
    Width(usize),
    /// The width of one of the rows, or so many times its pitch.
    Columns {
        row: usize,
        pitches: Option<i64>,
    },
}

impl Tensor {
    /// `bytes` are those of an element of the kernel's pointer.
    pub fn new(
        Strided { axes, element_bytes, alignment, storage }: &Strided,
        bytes: i64,
        meaning: Option<Meaning>,
    ) -> Self {
        let is_empty = axes.iter().any(|&[size, _]| size == 0);
        let moving = axes.iter().filter(|&&[size, stride]| !is_empty && size > 1 && stride != 0);
        let moving = moving.map(|&[size, stride]| [size, stride.saturating_mul(*element_bytes)]);
        let (mut lowest, mut width) = (0, if is_empty { 0 } else { *element_bytes });
        let (mut gaps, mut rows, mut is_interleaved) = (Vec::new(), Vec::new(), false);
        // What the axes so far cover has no gap if `period` is 0. Otherwise it is pieces that far apart.
        let mut period = 0;
        for [size, stride] in moving.sorted_by_key(|[_, stride]| stride.abs()) {
            let (pitch, reach) = (stride.abs(), stride.saturating_mul(size - 1));
            if pitch >= width && width > bytes && stride > 0 && pitch % bytes == 0 {
                rows.push([pitch / bytes, width / bytes]);
            }
            // An axis that goes on where the pieces so far would, or between them, makes no new gap.
            let goes_on = if period == 0 { pitch <= width } else { pitch % period == 0 && pitch < width + period };
            if !goes_on {
                is_interleaved |= pitch < width || pitch % bytes != 0;
                gaps.insert(0, [(pitch / bytes).max(1), if pitch % bytes == 0 { width.min(pitch) / bytes } else { 0 }]);
                period = pitch;
            }
            (lowest, width) = (lowest + reach.min(0), width.saturating_add(reach.abs()));
        }
        if is_interleaved {
            gaps = vec![[1, 0]];
        }
        let inward = |[start, end]: [i64; 2]| [-(-start).div_euclid(bytes), end.div_euclid(bytes)];
        let span = inward([lowest, lowest + width]);
        let storage = storage.map_or(span, inward);
        Self { span, storage, gaps, rows, is_interleaved, alignment: *alignment, meaning, contents: None }
    }

    /// Whether an offset counts its elements from 0.
    pub fn is_dense(&self) -> bool {
        self.gaps.is_empty() && self.span[0] == 0
    }

    pub fn with_contents(self, contents: Contents) -> Self {
        Self { contents: self.is_dense().then_some(contents), ..self }
    }

    /// Without what matters only for an access that is not proved.
    pub(super) fn essence(&self) -> Self {
        let storage = if self.meaning == Some(Meaning::Storage) { self.storage } else { self.span };
        Self { storage, rows: Vec::new(), ..self.clone() }
    }
}

impl<N: Copy> Tensor<N> {
    /// The gaps that its meaning leaves out.
    pub(super) fn gap_count(&self) -> usize {
        if self.meaning == Some(Meaning::Storage) { 0 } else { self.gaps.len() }
    }

    /// Whether its gaps say what is an element, for a pointer whose elements are `ratio` times as wide as its own.
    pub(super) fn has_clear_gaps(&self, ratio: i64, known: impl Fn(N) -> Option<i64>) -> bool {
        let mut edges = self.gaps.iter().map(|gap| gap[0]).chain([self.span[0]]);
        !self.is_interleaved && (ratio <= 1 || edges.all(|edge| known(edge).is_some_and(|edge| edge % ratio == 0)))
    }

    /// A number of it, and what to multiply that by.
    pub(super) fn limit(&self, kind: LimitKind) -> (N, i64) {
        let ends = if self.meaning == Some(Meaning::Storage) { self.storage } else { self.span };
        match kind {
            LimitKind::Start => (ends[0], 1),
            LimitKind::End => (ends[1], 1),
            LimitKind::StorageStart => (self.storage[0], 1),
            LimitKind::StorageEnd => (self.storage[1], 1),
            LimitKind::Pitch(gap) => (self.gaps[gap][0], 1),
            LimitKind::Width(gap) => (self.gaps[gap][1], 1),
            LimitKind::Columns { row, pitches: None } => (self.rows[row][1], 1),
            LimitKind::Columns { row, pitches: Some(pitches) } => (self.rows[row][0], pitches),
        }
    }
}

impl LimitKind {
    /// Whether an element that it cuts through lies below it.
    pub(super) fn rounds_up(self) -> bool {
        matches!(self, Self::Start | Self::StorageStart)
    }
}

/// What a number of a launch is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Quantity {
    Integer(usize),
    /// The end of the span of the tensor at this position.
    Span(usize),
    Layout,
    Grid(usize),
}

impl<N: Copy> Launch<N> {
    pub(super) fn tensor(&self, argument: usize) -> Option<&Tensor<N>> {
        if let Some(Argument::Tensor(tensor)) = self.arguments.get(argument) { Some(tensor) } else { None }
    }

    /// With each of its numbers changed, in a fixed order.
    pub(super) fn map<M>(&self, mut change: impl FnMut(Quantity, N) -> M) -> Launch<M> {
        let grid = [0, 1, 2].map(|axis| change(Quantity::Grid(axis), self.grid[axis]));
        let argument = |(at, argument): (usize, &Argument<N>)| match argument {
            Argument::Unknown => Argument::Unknown,
            &Argument::Limit(limit) => Argument::Limit(limit),
            &Argument::Integer(value) => Argument::Integer(change(Quantity::Integer(at), value)),
            &Argument::Tensor(Tensor {
                span,
                storage,
                ref gaps,
                ref rows,
                is_interleaved,
                alignment,
                meaning,
                ref contents,
            }) => {
                let span = [change(Quantity::Layout, span[0]), change(Quantity::Span(at), span[1])];
                let mut pair = |pair: &[N; 2]| pair.map(|number| change(Quantity::Layout, number));
                let (storage, gaps, rows) =
                    (pair(&storage), gaps.iter().map(&mut pair).collect(), rows.iter().map(pair).collect());
                Argument::Tensor(Tensor {
                    span,
                    storage,
                    gaps,
                    rows,
                    is_interleaved,
                    alignment,
                    meaning,
                    contents: contents.clone(),
                })
            }
        };
        Launch { grid, arguments: self.arguments.iter().enumerate().map(argument).collect() }
    }
}

impl Launch {
    /// With no more of a tensor than a proof needs, unless it is among `detailed`.
    pub fn essence(&self, detailed: &[usize]) -> Self {
        let argument = |(at, argument): (usize, &Argument)| match argument {
            Argument::Tensor(tensor) if !detailed.contains(&at) => Argument::Tensor(tensor.essence()),
            other => other.clone(),
        };
        Self { grid: self.grid, arguments: self.arguments.iter().enumerate().map(argument).collect() }
    }
}
