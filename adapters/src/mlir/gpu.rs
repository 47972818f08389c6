//! Thread and block ids, and the sizes of a launch.

use super::reader::Reader;
use super::snapshot::name_of;
use crate::host::{Program, Value};
use crate::ir::{Compare, limits};
use crate::prover::Interval;
use crate::ssa::{Importer, Op};

const AXES: [&str; 3] = ["x", "y", "z"];

#[derive(Clone, Copy)]
enum Level {
    Grid,
    Block,
}

impl Level {
    fn most(self) -> i128 {
        match self {
            Self::Grid => limits::GRID[0].into(),
            Self::Block => limits::BLOCK_THREADS.into(),
        }
    }
}

/// Each is made when it is first asked for. Ids and sizes are by level, then by axis.
#[derive(Default)]
pub struct Launch {
    known_sizes: [Vec<i64>; 2],
    ids: [[Option<Value>; 3]; 2],
    sizes: [[Option<Value>; 3]; 2],
    shared_bytes: Option<Value>,
}

impl Launch {
    pub fn of_function(function: &Op) -> Self {
        let known =
            |name: &str| function.ints(name).or(function.ints(&format!("gpu.{name}"))).unwrap_or_default().into();
        Self { known_sizes: ["known_grid_size", "known_block_size"].map(known), ..Self::default() }
    }

    fn size(&mut self, p: &mut Program, level: Level, axis: usize) -> Value {
        *self.sizes[level as usize][axis].get_or_insert_with(|| match self.known_sizes[level as usize].get(axis) {
            Some(&size) => p.int(size),
            None => {
                let name = format!("{}.{}", ["grid_dim", "block_dim"][level as usize], AXES[axis]);
                p.input(&name, Interval::new(1, level.most()))
            }
        })
    }

    fn new_id(&mut self, p: &mut Program, level: Level, axis: usize, is_local: bool) -> Value {
        let size = self.size(p, level, axis);
        let range = Interval::new(0, p.as_constant(size).map_or(level.most(), i128::from).max(1) - 1);
        let name = format!("{}.{}", ["block", "thread"][level as usize], AXES[axis]);
        let id = if is_local { p.choice(&name, range) } else { p.input(&name, range) };
        p.note_position(id, size);
        *self.ids[level as usize][axis].insert(id)
    }

    fn id(&mut self, p: &mut Program, level: Level, axis: usize) -> Value {
        let id = self.ids[level as usize][axis].unwrap_or_else(|| self.new_id(p, level, axis, false));
        let size = self.size(p, level, axis);
        let is_launched = p.compare(Compare::Lt, id, size);
        p.assume(is_launched);
        id
    }

    /// The bytes of dynamic shared memory.
    pub fn shared_bytes(&mut self, p: &mut Program) -> Value {
        *self
            .shared_bytes
            .get_or_insert_with(|| p.input("dynamic_shared_memory_size", Interval::new(0, i32::MAX.into())))
    }
}

impl Reader<'_, '_> {
    pub fn launch(&mut self) -> &mut Launch {
        self.launches.last_mut().expect("the function has one")
    }

    pub fn gpu(&mut self, im: &mut Importer, op: &Op, name: &str) -> Option<()> {
        if name == "launch" {
            self.launch_region(im, op);
            return Some(());
        }
        let register = name.strip_prefix("read.ptx.sreg.");
        let (what, axis) = match register.and_then(|register| register.rsplit_once('.')) {
            Some((what, axis)) => (what, AXES.iter().position(|&other| other == axis)),
            None => (register.unwrap_or(name), op.int("dimension").map(|axis| axis as usize)),
        };
        // Other vendors have wider subgroups.
        let is_nvidia = || self.snapshot.ops.iter().any(|&other| name_of(other).starts_with("nv"));
        let most_lanes = if what.starts_with("lane") && is_nvidia() { 32 } else { 128 };
        let (launch, p) = (self.launch(), &mut im.p);
        let value = match (what, axis) {
            ("thread_id" | "tid", Some(axis)) => launch.id(p, Level::Block, axis),
            ("block_id" | "ctaid", Some(axis)) => launch.id(p, Level::Grid, axis),
            ("block_dim" | "ntid", Some(axis)) => launch.size(p, Level::Block, axis),
            ("grid_dim" | "nctaid", Some(axis)) => launch.size(p, Level::Grid, axis),
            ("global_id", Some(axis)) => {
                let (thread, block) = (launch.id(p, Level::Block, axis), launch.id(p, Level::Grid, axis));
                let size = launch.size(p, Level::Block, axis);
                p.advance(thread, block, size)
            }
            ("dynamic.smem", None) => launch.shared_bytes(p),
            ("laneid" | "lane_id", None) => {
                p.opaque(Interval::new(0, op.int("upper_bound").unwrap_or(most_lanes).max(1) as i128 - 1), &[])
            }
            ("subgroup_id", None) => p.opaque(Interval::new(0, Level::Block.most() - 1), &[]),
            _ => return None,
        };
        if let Some(bound) = op.int("upper_bound") {
            let holds = p.compare_int(if what.ends_with("_dim") { Compare::Le } else { Compare::Lt }, value, bound);
            p.assume(holds);
        }
        im.set(op.results[0], value);
        Some(())
    }

    /// Its block takes three block ids, three thread ids, and the sizes of the grid and of the block.
    fn launch_region(&mut self, im: &mut Importer, op: &Op) {
        let (mut launch, mut tests) = (Launch::default(), Vec::new());
        let arguments = &op.regions[0][0].arguments;
        for (level, axis) in itertools::iproduct!([Level::Grid, Level::Block], 0..3) {
            let at = 3 * level as usize + axis;
            let size = *launch.sizes[level as usize][axis].insert(im.get(op.segment(1 + at)[0]));
            let id = launch.new_id(&mut im.p, level, axis, true);
            tests.extend([
                im.p.compare(Compare::Lt, id, size),
                im.p.compare_int(Compare::Le, size, level.most() as i64),
            ]);
            im.set(arguments[at], id);
            im.set(arguments[6 + at], size);
        }
        launch.shared_bytes = Some(op.segment(10).first().map(|&bytes| im.get(bytes)).unwrap_or_else(|| im.p.int(0)));
        let is_launched = im.p.all(tests);
        im.p.open_if(is_launched);
        self.launches.push(launch);
        im.region(&op.regions[0], self);
        self.launches.pop();
        im.p.close();
    }
}
