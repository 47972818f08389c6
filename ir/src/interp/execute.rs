//! Runs one thread until it has to wait.

use std::collections::VecDeque;
use std::rc::Rc;

use num_bigint::BigInt;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::absence::Absence;
use super::compile::{Instr, Program};
use super::memory::{Flight, Geometry, Scratch};
use super::{FailedCheck, Fault, FaultKind, Options, Position, Progress, Report};
use crate::*;

pub(super) type Step<T = ()> = Result<T, Box<Fault>>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Status {
    Ready,
    AtCollective,
    AtWarpgroup,
    AtBarrier,
    Returned,
}

pub(super) struct Thread {
    /// Its position in the block, x fastest.
    pub index: u16,
    pub status: Status,
    /// The next instruction.
    pub pc: usize,
    pub stack: Vec<i64>,
    pub slots: Vec<i64>,
    /// Of the latest value of each operator and read that the index of a write is computed from.
    pub absent: FxHashMap<ExprId, Absence>,
    /// By buffer.
    pub geometry: Vec<Option<Rc<Geometry>>>,
    pub local: Vec<Option<Scratch>>,
    pub open_group: Vec<Flight>,
    groups: VecDeque<Vec<Flight>>,
}

impl Thread {
    pub fn pop(&mut self) -> i64 {
        self.stack.pop().expect("the compiler balances the stack")
    }

    pub fn pop_many<C: FromIterator<i64>>(&mut self, count: usize) -> C {
        self.stack.drain(self.stack.len() - count..).collect()
    }
}

const LOOK_INTERVAL: u64 = 1 << 20;

pub(super) struct Machine<'a> {
    pub kernel: &'a Kernel,
    pub program: &'a Program<'a>,
    pub options: Options,
    pub report: Report,
    /// By place: whether the report already has it.
    pub is_listed: Vec<bool>,
    pub steps: u64,
    watch: &'a mut dyn FnMut(Progress),
    /// The step at which to call `watch` and to test the limit.
    next_look: u64,
    grid: [u32; 3],
    pub block: [u32; 3],
    scalars: &'a [i64],
    /// By label: the value of each opaque expression.
    pub opaque: &'a [i64],
    pub global: &'a mut [Elements],
    pub shared: Vec<Option<Scratch>>,
    /// The geometry of every buffer that is not a view.
    roots: Vec<Option<Rc<Geometry>>>,
    /// Copies that were waited for since the last barrier.
    pub landed: Vec<Flight>,
    /// Each `wgmma` that has not been waited for, oldest first.
    pub products: Vec<super::matrix::Product>,
}

impl<'a> Machine<'a> {
    pub fn new(
        kernel: &'a Kernel,
        program: &'a Program,
        launch: &Launch,
        arguments: &'a mut Arguments,
        options: Options,
        watch: &'a mut dyn FnMut(Progress),
    ) -> Self {
        let roots = kernel.buffers.iter().map(|(id, buffer)| {
            let layout = match buffer.storage {
                Storage::Own(Space::Global) => launch.layouts[id.index()].clone(),
                Storage::Own(_) => kernel.fixed_layout(id),
                Storage::View { .. } => return None,
            };
            Some(Rc::new(Geometry::of_root(id, buffer.element, layout)))
        });
        Self {
            kernel,
            program,
            options,
            report: Report::default(),
            is_listed: vec![false; kernel.places.len()],
            steps: 0,
            watch,
            next_look: LOOK_INTERVAL.min(options.max_steps),
            grid: launch.grid,
            block: [0; 3],
            scalars: &arguments.scalars,
            opaque: &[],
            global: &mut arguments.buffers,
            shared: Vec::new(),
            roots: roots.collect(),
            landed: Vec::new(),
            products: Vec::new(),
        }
    }

    pub fn new_thread(&self, index: u16) -> Thread {
        let mut slots = self.scalars.to_vec();
        slots.resize(self.program.slot_count, 0);
        Thread {
            index,
            status: Status::Ready,
            pc: 0,
            stack: Vec::new(),
            slots,
            absent: FxHashMap::default(),
            geometry: self.roots.clone(),
            local: self.roots.iter().map(|_| None).collect(),
            open_group: Vec::new(),
            groups: VecDeque::new(),
        }
    }

    /// Unwritten storage for `buffer`, if it has its own in `space`.
    pub fn new_scratch(&mut self, buffer: BufferId, space: Space) -> Option<Scratch> {
        let geometry = self.roots[buffer.index()].as_ref().filter(|_| self.kernel.space(buffer) == space)?;
        self.steps += geometry.layout.extent as u64 / 64;
        Some(Scratch::new(geometry.element, geometry.layout.extent as usize))
    }

    pub fn async_target(&mut self, root: BufferId) -> &mut Scratch {
        self.shared[root.index()].as_mut().expect("async copies go to shared memory")
    }

    pub fn position(&self, thread: &Thread) -> Position {
        let ([width, height, _], index) = (self.kernel.header().block_dim(), u32::from(thread.index));
        Position { block: self.block, thread: [index % width, index / width % height, index / width / height] }
    }

    pub fn fault(&self, thread: &Thread, span: Span, kind: FaultKind) -> Box<Fault> {
        Box::new(Fault { kind, span, position: self.position(thread) })
    }

    /// Runs until the thread waits or returns, or for `turn` instructions, so that one may spin on another's write.
    pub fn run_thread(&mut self, thread: &mut Thread, turn: u64) -> Step {
        let end = self.steps.saturating_add(turn);
        while thread.status == Status::Ready && self.steps < end {
            self.steps += 1;
            thread.pc += 1;
            self.instr(thread, &self.program.code[thread.pc - 1])?;
        }
        if self.steps > self.next_look { self.look_up(thread) } else { Ok(()) }
    }

    #[cold]
    fn look_up(&mut self, thread: &Thread) -> Step {
        let ([x, y, z], [width, height, depth]) = (self.block.map(u64::from), self.grid.map(u64::from));
        (self.watch)(Progress {
            blocks_done: (z * height + y) * width + x,
            blocks: width * height * depth,
            steps: self.steps,
        });
        self.next_look = (self.steps + LOOK_INTERVAL).min(self.options.max_steps);
        if self.steps > self.options.max_steps {
            return Err(self.fault(thread, self.kernel.header().span, FaultKind::StepLimit(self.options.max_steps)));
        }
        Ok(())
    }

    #[inline(always)]
    fn instr(&mut self, thread: &mut Thread, instr: &Instr) -> Step {
        let depth = thread.stack.len();
        match *instr {
            Instr::Push(value) => thread.stack.push(value),
            Instr::Get { slot, lanes: 1 } => thread.stack.push(thread.slots[slot]),
            Instr::Get { slot, lanes } => thread.stack.extend_from_slice(&thread.slots[slot..slot + lanes]),
            Instr::Set { slot, lanes } => {
                thread.slots[slot..slot + lanes].copy_from_slice(&thread.stack[depth - lanes..]);
                thread.stack.truncate(depth - lanes);
            }
            Instr::Builtin(builtin, axis) => {
                let sizes = match builtin {
                    Builtin::Thread => self.position(thread).thread,
                    Builtin::Block => self.block,
                    Builtin::BlockDim => self.kernel.header().block_dim(),
                    Builtin::GridDim => self.grid,
                };
                thread.stack.push(sizes[axis as usize].into());
            }
            Instr::Opaque(Opaque { label, least, most }) => {
                thread.stack.push(self.opaque.get(label as usize).copied().unwrap_or(0).min(most).max(least));
            }
            Instr::Broadcast(lanes) => thread.stack.resize(depth + lanes - 1, thread.stack[depth - 1]),
            Instr::Drop(lanes) => thread.stack.truncate(depth - lanes),
            Instr::Int(op) => {
                let right = thread.pop();
                thread.stack[depth - 2] = op.on_ints(thread.stack[depth - 2], right);
            }
            Instr::Apply(expr, op, operands) => self.apply(thread, expr, op, operands)?,
            Instr::Access(expr, access, place) => self.access(thread, expr, access, place)?,
            Instr::PassAbsence(expr, op, operands) => self.pass_absence(thread, expr, op, operands),
            Instr::PassAbsenceOfArm(expr, arm) => self.pass_absence_of_arm(thread, expr, arm),
            Instr::Jump(target) => thread.pc = target,
            Instr::JumpUnless(target) => thread.pc = if thread.pop() == 0 { target } else { thread.pc },
            Instr::EnterLoop { slot } => {
                thread.stack.push((thread.slots[slot] < thread.slots[slot + 1] && thread.slots[slot + 2] > 0).into());
            }
            Instr::Repeat { slot, top } => {
                let next = thread.slots[slot].saturating_add(thread.slots[slot + 2]);
                if next < thread.slots[slot + 1] {
                    (thread.slots[slot], thread.pc) = (next, top);
                }
            }
            Instr::Collective(_) => thread.status = Status::AtCollective,
            Instr::Warpgroup(_) => thread.status = Status::AtWarpgroup,
            Instr::Barrier(_) => thread.status = Status::AtBarrier,
            Instr::IsFirstThread => thread.stack.push((thread.index == 0).into()),
            Instr::Tile(tile) => self.tile(thread, tile)?,
            Instr::Stmt(stmt) => self.stmt(thread, stmt)?,
            Instr::Return => thread.status = Status::Returned,
        }
        Ok(())
    }

    fn apply(&mut self, thread: &mut Thread, expr: ExprId, op: Op, operands: &[ExprId]) -> Step {
        let kernel = self.kernel;
        let lanes_of = |expr| kernel.type_of(expr).lanes as usize;
        let lanes = lanes_of(expr);
        self.steps += lanes as u64;
        match op {
            Op::Trap => return Err(self.fault(thread, kernel.exprs.span(expr), FaultKind::Trap)),
            Op::Vector => {}
            Op::Bitcast(from, to) => {
                let values: Vec<i64> = thread.pop_many(lanes_of(operands[0]));
                thread.stack.extend(recut(&values, from, to));
            }
            Op::Lanes(_) => {
                let start = thread.pop().clamp(0, (lanes_of(operands[0]) - lanes) as i64) as usize;
                let values: SmallVec<[i64; 16]> = thread.pop_many(lanes_of(operands[0]));
                thread.stack.extend_from_slice(&values[start..start + lanes]);
            }
            Op::Exact => {
                let leaves: Vec<i64> = thread.pop_many(kernel.ring_leaves(operands[0]).len());
                let value = exact(kernel, operands[0], &mut leaves.into_iter());
                thread.stack.push(i64::try_from(&value).unwrap_or(if value < BigInt::ZERO {
                    i64::MIN
                } else {
                    i64::MAX
                }));
            }
            _ => {
                let (kind, base) =
                    (kernel.type_of(operands[operands.len() - 1]).kind, thread.stack.len() - lanes * operands.len());
                for at in base..base + lanes {
                    let values: SmallVec<[i64; 3]> = thread.stack[at..].iter().step_by(lanes).copied().collect();
                    thread.stack[at] = op.on_lane(kind, &values).expect("the verifier checked the operands");
                }
                thread.stack.truncate(base + lanes);
            }
        }
        Ok(())
    }

    fn stmt(&mut self, thread: &mut Thread, stmt: &Stmt) -> Step {
        match &stmt.kind {
            StmtKind::Store(place, _) => self.store(thread, *place)?,
            StmtKind::Transfer(transfer) => self.transfer(thread, transfer)?,
            StmtKind::Check(check) => {
                let sides: SmallVec<[i64; 8]> = thread.pop_many(2 * check.bounds.len());
                let failed = sides.chunks(2).position(|sides| !(0..sides[1]).contains(&sides[0]));
                if let (1.., Some(bound)) = (thread.pop(), failed) {
                    let failure = FailedCheck { bound, index: sides[2 * bound], size: sides[2 * bound + 1] };
                    self.report.failed_checks.entry(check.label).or_insert(failure);
                }
            }
            StmtKind::Assume(_) if thread.pop() == 0 => {
                return Err(self.fault(thread, stmt.span, FaultKind::BrokenAssume));
            }
            StmtKind::Declare(id) => {
                let buffer = &self.kernel[*id];
                let mut values = thread.pop_many::<Vec<_>>(buffer.operands().count()).into_iter();
                thread.local[id.index()] = self.new_scratch(*id, Space::Local);
                if let Storage::View { parent, .. } = buffer.storage {
                    let layout = Layout::of(buffer, |_| values.next().unwrap_or(0));
                    let view = |parent: &Rc<Geometry>| parent.view(buffer.element, layout, values.next().unwrap_or(0));
                    thread.geometry[id.index()] = thread.geometry[parent.index()].as_ref().map(view).map(Rc::new);
                }
            }
            StmtKind::Commit => thread.groups.push_back(std::mem::take(&mut thread.open_group)),
            StmtKind::Wait(pending) => {
                let done = thread.groups.len().saturating_sub(*pending as usize);
                for flight in thread.groups.drain(..done).flatten() {
                    let owner = if flight.is_block_wide { u16::MAX } else { thread.index };
                    self.async_target(flight.root).land(flight.bits.clone(), owner);
                    self.landed.push(flight);
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn exact(pool: &Pool, expr: ExprId, leaves: &mut impl Iterator<Item = i64>) -> BigInt {
    let Some((op, a, b)) = pool.ring_node(expr) else { return leaves.next().unwrap_or(0).into() };
    let (a, b) = deep(|| (exact(pool, a, leaves), exact(pool, b, leaves)));
    match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        _ => a * b,
    }
}
