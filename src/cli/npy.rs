//! Buffers as arrays with a shape, and as NumPy's `.npy` files.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;

use npyz::half::f16;
use npyz::{AutoSerialize, DType, Deserialize, NpyFile, Order, TypeChar, WriteOptions, WriterBuilder};
use tileguard::ir::{Elements, Layout, Number, Scalar};

/// An open file whose header has been read.
pub struct Array(NpyFile<BufReader<File>>);

fn invalid(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}

/// The offset in the storage of each element, in the order that a file has them in.
fn offsets(layout: &Layout, order: Order) -> impl Iterator<Item = usize> {
    let mut axes: Vec<_> = layout.dims.iter().zip(&layout.strides).map(|(&size, &step)| (size, step as i64)).collect();
    if order == Order::C {
        axes.reverse();
    }
    (0..count(layout)).map(move |at| {
        axes.iter().fold((at, 0), |(rest, offset), (size, step)| (rest / size, offset + rest % size * step)).1 as usize
    })
}

fn count(layout: &Layout) -> i64 {
    layout.dims.iter().fold(1, |count, &size| count.saturating_mul(size))
}

/// An array has the buffer's shape, or is its storage as one list. Its numbers are converted to `element`.
pub fn lay_out(
    shape: &[i64],
    order: Order,
    numbers: impl Iterator<Item = io::Result<Number>>,
    element: Scalar,
    layout: &Layout,
) -> io::Result<Elements> {
    let extent = layout.extent as usize;
    // Nested lists cannot show the axes after an empty one.
    let is_alike = *shape == layout.dims[..] || extent == 0 && shape.contains(&0) && layout.dims.starts_with(shape);
    if !is_alike && shape != [extent as i64] {
        let dims = &layout.dims;
        return Err(invalid(format!("its shape is {shape:?}, and it needs {extent} elements or the shape {dims:?}")));
    }
    let storage = Layout { dims: [extent as i64][..].into(), strides: [1][..].into(), extent: layout.extent };
    let (mut elements, mut is_set) = (Elements::zeros(element, extent), vec![false; extent]);
    for (at, number) in offsets(if is_alike { layout } else { &storage }, order).zip(numbers) {
        let number = number?;
        let value = number.convert(element).ok_or_else(|| invalid(format!("{number} does not fit in {element}")))?;
        if std::mem::replace(&mut is_set[at], true) && elements.get(at) != element.wrap(value) {
            return Err(invalid("two of its elements differ, and the buffer's strides make them one".into()));
        }
        elements.set(at, value);
    }
    Ok(elements)
}

impl Array {
    pub fn open(path: &Path) -> io::Result<Self> {
        NpyFile::new(BufReader::new(File::open(path)?)).map(Self)
    }

    pub fn shape(&self) -> Vec<i64> {
        self.0.shape().iter().map(|&size| size.try_into().unwrap_or(i64::MAX)).collect()
    }

    pub fn read(self, element: Scalar, layout: &Layout) -> io::Result<Elements> {
        let (shape, order) = (self.shape(), self.0.order());
        lay_out(&shape, order, self.numbers()?, element, layout)
    }

    fn numbers(self) -> io::Result<Box<dyn Iterator<Item = io::Result<Number>>>> {
        let dtype = self.0.dtype();
        let kind = if let DType::Plain(plain) = &dtype { Some((plain.type_char(), plain.size_field())) } else { None };
        match kind {
            Some((TypeChar::Bool, _)) => self.each(|it: bool| Number::Int(it.into())),
            Some((TypeChar::Int, 1)) => self.each(|it: i8| Number::Int(it.into())),
            Some((TypeChar::Int, 2)) => self.each(|it: i16| Number::Int(it.into())),
            Some((TypeChar::Int, 4)) => self.each(|it: i32| Number::Int(it.into())),
            Some((TypeChar::Int, 8)) => self.each(Number::Int),
            Some((TypeChar::Uint, 1)) => self.each(|it: u8| Number::Int(it.into())),
            Some((TypeChar::Uint, 2)) => self.each(|it: u16| Number::Int(it.into())),
            Some((TypeChar::Uint, 4)) => self.each(|it: u32| Number::Int(it.into())),
            Some((TypeChar::Uint, 8)) => {
                self.each(|it: u64| it.try_into().map_or(Number::Float(it as f64), Number::Int))
            }
            Some((TypeChar::Float, 2)) => self.each(|it: f16| Number::Float(it.into())),
            Some((TypeChar::Float, 4)) => self.each(|it: f32| Number::Float(it.into())),
            Some((TypeChar::Float, 8)) => self.each(Number::Float),
            _ => Err(invalid(format!("its type is {}, which is no integer or float", dtype.descr()))),
        }
    }

    fn each<T: Deserialize + 'static>(
        self,
        number: impl Fn(T) -> Number + 'static,
    ) -> io::Result<Box<dyn Iterator<Item = io::Result<Number>>>> {
        Ok(Box::new(self.0.data().map_err(io::Error::other)?.map(move |it| it.map(&number))))
    }
}

/// A file with the buffer's shape. A type that NumPy lacks is widened to the next that holds all its values.
pub fn write(elements: &Elements, layout: &Layout) -> io::Result<Vec<u8>> {
    use Scalar::*;
    let element = elements.element();
    let float = |value| match Number::decode(value, element) {
        Number::Float(float) => float,
        Number::Int(int) => int as f64,
    };
    match element {
        I4 | I8 => write_as(elements, layout, |it| it as i8),
        U4 | U8 => write_as(elements, layout, |it| it as u8),
        I16 => write_as(elements, layout, |it| it as i16),
        U16 => write_as(elements, layout, |it| it as u16),
        I32 => write_as(elements, layout, |it| it as i32),
        U32 => write_as(elements, layout, |it| it as u32),
        I64 => write_as(elements, layout, |it| it),
        F4E2M1 | F8E4M3 | F8E5M2 | F16 => write_as(elements, layout, |it| f16::from_f64(float(it))),
        BF16 | F32 => write_as(elements, layout, |it| float(it) as f32),
        F64 => write_as(elements, layout, float),
    }
}

fn write_as<T: AutoSerialize>(elements: &Elements, layout: &Layout, convert: impl Fn(i64) -> T) -> io::Result<Vec<u8>> {
    // A stride of 0 makes a buffer with more elements than its storage has.
    if (count(layout) as u64).saturating_mul(size_of::<T>() as u64) > 2 * tileguard::ir::limits::HOST_BYTES {
        return Err(invalid(format!("an array of the shape {:?} is too large", layout.dims)));
    }
    let (mut bytes, shape) = (Vec::new(), Vec::from_iter(layout.dims.iter().map(|&size| size as u64)));
    let mut writer = WriteOptions::new().default_dtype().shape(&shape).writer(&mut bytes).begin_nd()?;
    writer.extend(offsets(layout, Order::C).map(|at| convert(elements.get(at))))?;
    writer.finish()?;
    Ok(bytes)
}
