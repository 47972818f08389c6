//! Reads the arguments of a launch, as Triton's launcher gets them.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use smallvec::SmallVec;
use tileguard_adapters::triton::Strided;

/// Tells launches apart.
pub type Key = SmallVec<[i64; 32]>;

/// The argument that these positions lead to, through any tuples.
pub fn at<'py>(arguments: &Bound<'py, PyTuple>, path: &[usize]) -> PyResult<Bound<'py, PyAny>> {
    path[1..].iter().try_fold(arguments.get_item(path[0])?, |tuple, &position| tuple.get_item(position))
}

/// Its low 64 bits.
pub fn integer(argument: &Bound<PyAny>) -> PyResult<i64> {
    argument.extract().or_else(|_| argument.extract::<u64>().map(|bits| bits as i64))
}

fn numbers(list: Bound<PyAny>, key: &mut Key) -> PyResult<()> {
    match list.cast::<PyTuple>() {
        Ok(tuple) => tuple.iter_borrowed().try_for_each(|number| number.extract().map(|number| key.push(number))),
        Err(_) => list.extract::<Vec<i64>>().map(|numbers| key.extend(numbers)),
    }
}

/// Its rank, its sizes, its strides, and the bytes of an element.
fn layout(tensor: &Bound<PyAny>, key: &mut Key) -> PyResult<()> {
    let (py, start) = (tensor.py(), key.len());
    key.push(0);
    numbers(tensor.getattr(intern!(py, "shape"))?, key)?;
    // No count of bytes is negative.
    key[start] = -((key.len() - start) as i64);
    numbers(tensor.call_method0(intern!(py, "stride"))?, key)?;
    key.push(tensor.call_method0(intern!(py, "element_size"))?.extract()?);
    Ok(())
}

/// Where its storage starts and ends, in bytes from its pointer.
fn storage(tensor: &Bound<PyAny>, element_bytes: i64) -> PyResult<Option<[i64; 2]>> {
    let py = tensor.py();
    let Some(method) = tensor.getattr_opt(intern!(py, "untyped_storage"))? else {
        // One from `triton.reinterpret` has a base.
        return tensor.getattr_opt("base")?.map_or(Ok(None), |base| storage(&base, element_bytes));
    };
    let (whole, address) = (method.call0()?, |of: &Bound<PyAny>| of.call_method0("data_ptr")?.extract::<i64>());
    let before = match tensor.getattr_opt(intern!(py, "storage_offset"))? {
        Some(offset) => offset.call0()?.extract::<i64>()? * element_bytes,
        None => address(tensor)? - address(&whole)?,
    };
    Ok(Some([-before, whole.call_method0(intern!(py, "nbytes"))?.extract::<i64>()? - before]))
}

/// Adds all that a proof can depend on, which for a contiguous tensor is its size.
pub fn add_outline(tensor: &Bound<PyAny>, key: &mut Key) -> PyResult<()> {
    let py = tensor.py();
    let bytes = || match tensor.call_method0(intern!(py, "is_contiguous"))?.is_truthy()? {
        true => tensor.getattr(intern!(py, "nbytes"))?.extract().map(Some),
        false => Ok(None),
    };
    // A wrapper of a tensor may have neither.
    let Ok(Some(bytes)) = bytes() else { return layout(tensor, key) };
    key.push(bytes);
    Ok(())
}

/// Adds what a mask can depend on besides the outline: the shape, and the place in the storage.
pub fn add_details(tensor: &Bound<PyAny>, key: &mut Key) -> PyResult<()> {
    let (py, start) = (tensor.py(), key.len());
    numbers(tensor.getattr(intern!(py, "shape"))?, key)?;
    key.push(start as i64 - key.len() as i64 - 1);
    let of_pytorch = || -> PyResult<[i64; 2]> {
        let bytes = tensor.call_method0(intern!(py, "untyped_storage"))?.call_method0(intern!(py, "nbytes"))?;
        Ok([tensor.call_method0(intern!(py, "storage_offset"))?.extract()?, bytes.extract()?])
    };
    key.extend(of_pytorch().or_else(|_| strided(tensor, 1).map(|strided| strided.storage.unwrap_or_default()))?);
    Ok(())
}

/// The greatest power of two that divides both its address and `wanted`.
pub fn alignment(tensor: &Bound<PyAny>, wanted: i64) -> PyResult<i64> {
    let address = integer(&tensor.call_method0(intern!(tensor.py(), "data_ptr"))?)?;
    Ok(1 << (address | wanted).trailing_zeros())
}

pub fn strided(tensor: &Bound<PyAny>, wanted_alignment: i64) -> PyResult<Strided> {
    let mut key = Key::new();
    layout(tensor, &mut key)?;
    let (element_bytes, rank) = (key[key.len() - 1], (key.len() - 2) / 2);
    let axes = (1..=rank).map(|axis| [key[axis], key[rank + axis]]).collect();
    let alignment = alignment(tensor, wanted_alignment)?;
    Ok(Strided { axes, element_bytes, alignment, storage: storage(tensor, element_bytes)? })
}
