//! What a launch must meet, as data and as a check.

use smallvec::SmallVec;

use crate::*;

/// One condition of a kernel's contract. No expression in it may overflow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Clause {
    /// The scalar parameter fits its type.
    Fits(SymbolId, Scalar),
    /// The grid's size on this axis is at most [`limits::GRID`]. Below 1, nothing is launched.
    Grid(Axis, ExprId),
    Requires(ExprId),
    /// A dimension or a stride of the buffer is at least 0.
    NotNegative(BufferId, ExprId),
    /// The buffer has its flattened extent and [`Buffer::alignment`], and is below [`limits::BUFFER_BYTES`].
    /// If it is `readonly`, it overlaps no buffer that is not.
    Storage(BufferId),
}

impl Kernel {
    /// The value of a scalar parameter that is a size or a stride. Each buffer parameter gives those that are known of it:
    /// its sizes, and then its strides.
    pub fn size_named(
        &self,
        symbol: SymbolId,
        known: impl IntoIterator<Item: IntoIterator<Item = i64>>,
    ) -> Option<i64> {
        let mut sizes =
            self.header().buffer_params().zip(known).flat_map(|(id, values)| self[id].operands().zip(values));
        sizes.find(|&(size, _)| self[size] == Expr::Name(symbol)).map(|(_, value)| value)
    }

    /// Everything that the prover may rely on. Each clause needs only the ones before it.
    pub fn contract(&self) -> Vec<Clause> {
        let header = self.header();
        let mut clauses: Vec<_> = header.scalar_params().map(|(symbol, scalar)| Clause::Fits(symbol, scalar)).collect();
        clauses.extend(Axis::ALL.into_iter().zip(&header.grid).map(|(axis, &size)| Clause::Grid(axis, size)));
        clauses.extend(header.requires.iter().copied().map(Clause::Requires));
        for buffer in header.buffer_params() {
            clauses.extend(self[buffer].operands().map(|size| Clause::NotNegative(buffer, size)));
            clauses.push(Clause::Storage(buffer));
        }
        clauses
    }
}

/// Why a launch breaks the contract.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the launch is refused: {message}")]
pub struct Refusal {
    pub span: Span,
    pub message: String,
}

fn unless(holds: bool, span: Span, message: impl FnOnce() -> String) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal { span, message: message() }) }
}

/// Scalars that meet the contract, and the sizes that follow from them.
#[derive(Clone, Debug)]
pub struct Launch {
    /// All 0 if nothing is launched.
    pub grid: [u32; 3],
    /// One for each buffer parameter.
    pub layouts: Vec<Layout>,
}

impl Launch {
    /// Checks the part of the contract that the scalars decide.
    pub fn new(kernel: &Kernel, scalars: &[i64]) -> Result<Self, Refusal> {
        let wanted = kernel.header().scalar_params().count();
        unless(scalars.len() == wanted, kernel.header().span, || format!("expected {wanted} scalars"))?;
        let (mut grid, mut layouts, mut sizes) = ([1; 3], Vec::new(), Vec::new());
        let mut given = scalars.iter();
        for clause in kernel.contract() {
            match clause {
                Clause::Fits(symbol, scalar) => {
                    let (name, value) = (&kernel[symbol].name, given.next().copied().unwrap_or(0));
                    let message = || format!("`{name}` is {value}, which does not fit in {scalar}");
                    unless(scalar.wrap(value) == value, kernel.symbols.span(symbol), message)?;
                }
                Clause::Grid(axis, expr) => {
                    let (size, limit) = (evaluate_header(kernel, scalars, expr)?, limits::GRID[axis as usize]);
                    let message = || format!("the grid's {axis} is {size}, and can be at most {limit}");
                    unless(size <= limit, kernel.exprs.span(expr), message)?;
                    grid[axis as usize] = size.max(0) as u32;
                }
                Clause::Requires(expr) => {
                    let message = || format!("`{}` does not hold", kernel.show(expr));
                    unless(evaluate_header(kernel, scalars, expr)? != 0, kernel.exprs.span(expr), message)?;
                }
                Clause::NotNegative(buffer, expr) => {
                    let size = evaluate_header(kernel, scalars, expr)?;
                    let message = || format!("a dimension or a stride of `{}` is {size}", kernel[buffer].name);
                    unless(size >= 0, kernel.exprs.span(expr), message)?;
                    sizes.push(size);
                }
                Clause::Storage(id) => {
                    let (buffer, mut sizes) = (&kernel[id], sizes.drain(..));
                    let layout = Layout::of(buffer, |_| sizes.next().unwrap_or(0));
                    let message = || format!("`{}` would take 2^48 bytes or more", buffer.name);
                    unless(layout.bytes(buffer.element) < limits::BUFFER_BYTES, kernel.buffers.span(id), message)?;
                    layouts.push(layout);
                }
            }
        }
        Ok(Self { grid: if grid.contains(&0) { [0; 3] } else { grid }, layouts })
    }

    /// Checks the whole contract for buffers on the host.
    pub fn with_arguments(kernel: &Kernel, arguments: &Arguments) -> Result<Self, Refusal> {
        let launch = Self::new(kernel, &arguments.scalars)?;
        launch.check_count(kernel, arguments.buffers.len())?;
        for ((id, layout), given) in kernel.header().buffer_params().zip(&launch.layouts).zip(&arguments.buffers) {
            let Buffer { name, element, .. } = &kernel[id];
            let (wanted, found) = (layout.extent, given.len());
            let message =
                || format!("`{name}` needs {wanted} elements of {element}, and has {found} of {}", given.element());
            unless(wanted == found as i128 && given.element() == *element, kernel.buffers.span(id), message)?;
        }
        Ok(launch)
    }

    /// Checks the rest of the contract for buffers on a device, each an address and a size in bytes.
    pub fn check_memory(&self, kernel: &Kernel, buffers: &[(u64, u64)]) -> Result<(), Refusal> {
        self.check_count(kernel, buffers.len())?;
        for (at, (id, &(address, bytes))) in kernel.header().buffer_params().zip(buffers).enumerate() {
            let (name, span) = (&kernel[id].name, kernel.buffers.span(id));
            let (wanted, align) = (self.storage_bytes(kernel, at), kernel[id].alignment());
            unless(bytes >= wanted, span, || format!("`{name}` needs {wanted} bytes, and has {bytes}"))?;
            unless(address % u64::from(align) == 0, span, || format!("`{name}` is not aligned to {align} bytes"))?;
            for other in kernel.header().buffer_params().filter(|&other| kernel[id].readonly && !kernel[other].readonly)
            {
                let (start, len) = (buffers[other.index()].0, self.storage_bytes(kernel, other.index()));
                let is_apart = address.max(start) >= address.saturating_add(wanted).min(start.saturating_add(len));
                unless(is_apart, span, || format!("`{name}` is `readonly`, and overlaps `{}`", kernel[other].name))?;
            }
        }
        Ok(())
    }

    fn check_count(&self, kernel: &Kernel, found: usize) -> Result<(), Refusal> {
        let wanted = self.layouts.len();
        unless(found == wanted, kernel.header().span, || format!("expected {wanted} buffers, found {found}"))
    }

    /// The bytes of the buffer parameter at this position, with the padding of a sub-byte type.
    pub fn storage_bytes(&self, kernel: &Kernel, at: usize) -> u64 {
        let element = kernel.header().buffer_params().nth(at).map_or(Scalar::U8, |id| kernel[id].element);
        self.layouts[at].bytes(element).next_multiple_of(if element.bits() < 8 { 4 } else { 1 })
    }
}

/// The value of a header expression. `scalars` has one value for each scalar parameter.
pub fn evaluate_header(kernel: &Kernel, scalars: &[i64], expr: ExprId) -> Result<i64, Refusal> {
    let value = |operand| deep(|| evaluate_header(kernel, scalars, operand));
    let (op, operands) = match &kernel[expr] {
        // The verifier numbers the scalar parameters first.
        Expr::Name(symbol) => return Ok(scalars[symbol.index()]),
        Expr::Builtin(Builtin::GridDim, axis) => {
            return kernel.header().grid.get(*axis as usize).map_or(Ok(1), |&size| value(size));
        }
        Expr::Apply(op, operands) => (*op, operands),
        _ => return Ok(kernel.literal(expr).unwrap_or(0)),
    };
    if op.is_lazy() {
        return match (op, value(operands[0])?) {
            (Op::And, 0) => Ok(0),
            (Op::Or, 1) => Ok(1),
            (Op::Cond, 0) => value(operands[2]),
            _ => value(operands[1]),
        };
    }
    let values = operands.iter().map(|&operand| value(operand)).collect::<Result<SmallVec<[i64; 3]>, _>>()?;
    let kind = kernel.type_of(operands[operands.len() - 1]).kind;
    let overflows = match (op, kind, &values[..]) {
        (Op::Binary(op), Kind::Int, &[a, b]) => i64::try_from(op.unwrapped(a, b)).is_err(),
        (Op::Neg | Op::Abs, Kind::Int, &[a]) => a == i64::MIN,
        _ => false,
    };
    unless(!overflows, kernel.exprs.span(expr), || format!("`{}` overflows", kernel.show(expr)))?;
    Ok(op.on_lane(kind, &values).unwrap_or(0))
}
