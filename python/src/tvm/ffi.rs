//! The part of TVM's C interface, `tvm/ffi/c_api.h`, that reads objects by reflection and calls global functions.

use std::ffi::{CString, c_int, c_void};
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::OnceLock;

use libloading::Library;
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use tileguard_adapters::tir::{DType, Handle};

use crate::failure;

const NONE: i32 = 0;
const INT: i32 = 1;
const FLOAT: i32 = 3;
const DATA_TYPE: i32 = 5;
const RAW_STRING: i32 = 8;
const SMALL_STRING: i32 = 11;
const FIRST_OBJECT: i32 = 64;
const STRING: i32 = 65;
const ARRAY: i32 = 71;

#[repr(C)]
struct Header {
    counts: u64,
    type_index: i32,
    padding: u32,
    deleter: u64,
}

/// A tagged value. A short string is in `payload` itself.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Any {
    type_index: i32,
    small_length: u32,
    payload: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Slice<T> {
    data: *const T,
    length: usize,
}

#[repr(C)]
struct FieldInfo {
    name: Slice<u8>,
    doc_and_metadata: [Slice<u8>; 2],
    flags: i64,
    size: i64,
    alignment: i64,
    offset: i64,
    getter_and_setter: [*const c_void; 2],
    default: Any,
    static_type_index: i32,
}

#[repr(C)]
struct TypeInfo {
    index: i32,
    depth: i32,
    key: Slice<u8>,
    ancestors: *const &'static TypeInfo,
    key_hash: u64,
    field_count: i32,
    method_count: i32,
    fields: *const FieldInfo,
}

/// # Safety
/// `data` points to `length` values that last for `'a`, unless there are none.
unsafe fn slice<'a, T>(data: *const T, length: usize) -> &'a [T] {
    if length == 0 { &[] } else { unsafe { std::slice::from_raw_parts(data, length) } }
}

pub struct Runtime {
    type_info: unsafe extern "C" fn(i32) -> &'static TypeInfo,
    global: unsafe extern "C" fn(&Slice<u8>, &mut Option<NonNull<Header>>) -> c_int,
    call: unsafe extern "C" fn(NonNull<Header>, *const Any, i32, &mut Any) -> c_int,
    take_error: unsafe extern "C" fn(&mut Option<NonNull<Header>>),
    release: unsafe extern "C" fn(NonNull<Header>) -> c_int,
    _library: Library,
}

static RUNTIME: OnceLock<Runtime> = OnceLock::new();

fn runtime() -> &'static Runtime {
    RUNTIME.get().expect("the package loads TVM before it hands over an object")
}

impl Runtime {
    /// `path` is the library that Python has loaded.
    pub fn load(path: &str) -> Result<(), libloading::Error> {
        // SAFETY: it is loaded already, so nothing runs, and these are the signatures of its header.
        let runtime = unsafe {
            let library = Library::new(path)?;
            Self {
                type_info: *library.get("TVMFFIGetTypeInfo")?,
                global: *library.get("TVMFFIFunctionGetGlobal")?,
                call: *library.get("TVMFFIFunctionCall")?,
                take_error: *library.get("TVMFFIErrorMoveFromRaised")?,
                release: *library.get("TVMFFIObjectDecRef")?,
                _library: library,
            }
        };
        RUNTIME.get_or_init(|| runtime);
        Ok(())
    }
}

/// An object that something else keeps alive for `'a`. TIR is immutable, so that keeps its fields alive too.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Object<'a>(NonNull<Header>, PhantomData<&'a Header>);

impl Any {
    pub fn object<'a>(&'a self) -> Option<Object<'a>> {
        NonNull::new(self.payload as *mut Header)
            .filter(|_| self.type_index >= FIRST_OBJECT)
            .map(|it| Object(it, PhantomData))
    }

    pub fn int(self) -> Option<i64> {
        (self.type_index == INT).then_some(self.payload as i64)
    }

    fn text(&self) -> &str {
        // SAFETY: the tag says where the bytes are.
        let bytes = unsafe {
            match (self.type_index, self.object()) {
                (SMALL_STRING, _) => slice((&raw const self.payload).cast(), self.small_length as usize),
                (STRING, Some(string)) => string.cell(),
                _ => &[],
            }
        };
        str::from_utf8(bytes).unwrap_or("?")
    }
}

impl<'a> Object<'a> {
    pub fn of(object: &'a Bound<PyAny>) -> PyResult<Self> {
        let address: usize = object.call_method0(intern!(object.py(), "__chandle__"))?.extract()?;
        let pointer =
            NonNull::new(address as *mut Header).ok_or_else(|| PyTypeError::new_err("an object of TVM is empty"))?;
        Ok(Self(pointer, PhantomData))
    }

    pub fn handle(self) -> Handle {
        self.0.as_ptr() as Handle
    }

    /// # Safety
    /// It is the handle of an object that lasts for `'a`.
    pub unsafe fn from_handle(handle: Handle) -> Self {
        Self(unsafe { NonNull::new_unchecked(handle as *mut Header) }, PhantomData)
    }

    fn type_index(self) -> i32 {
        // SAFETY: each object starts with a header.
        unsafe { self.0.as_ref().type_index }
    }

    fn info(self) -> &'static TypeInfo {
        // SAFETY: the type of an object is registered, and stays so.
        unsafe { (runtime().type_info)(self.type_index()) }
    }

    /// Such as `tirx.Add`.
    pub fn type_key(self) -> &'static str {
        let key = self.info().key;
        // SAFETY: the registry keeps it.
        str::from_utf8(unsafe { slice(key.data, key.length) }).unwrap_or("?")
    }

    /// # Safety
    /// A pointer to `T`s and their number follow its header.
    unsafe fn cell<T: Copy>(self) -> &'a [T] {
        unsafe {
            let cell = self.0.add(1).cast::<Slice<T>>().read();
            slice(cell.data, cell.length)
        }
    }

    /// `T` has to be the field's type, of which only the size is tested.
    fn field<T>(self, name: &str) -> PyResult<&'a T> {
        let own = self.info();
        // SAFETY: reflection gives the counts, the names and the offsets.
        unsafe {
            let types = [own].into_iter().chain(slice(own.ancestors, own.depth as usize).iter().rev().copied());
            let mut fields = types.flat_map(|info| slice(info.fields, info.field_count as usize));
            let found = fields.find(|field| slice(field.name.data, field.name.length) == name.as_bytes());
            match found.filter(|field| field.size as usize == size_of::<T>()) {
                Some(field) => Ok(self.0.byte_add(field.offset as usize).cast().as_ref()),
                None => {
                    Err(failure(format!("this TVM's `{}` has no `{name}` that tileguard can read", self.type_key())))
                }
            }
        }
    }

    pub fn optional(self, name: &str) -> PyResult<Option<Self>> {
        self.field(name).copied()
    }

    pub fn child(self, name: &str) -> PyResult<Self> {
        self.optional(name)?.ok_or_else(|| failure(format!("a `{}` has no `{name}`", self.type_key())))
    }

    /// The objects in a field that is an array.
    pub fn children(self, name: &str) -> PyResult<impl Iterator<Item = Self>> {
        Ok(self.optional(name)?.map_or(&[][..], Self::items).iter().filter_map(Any::object))
    }

    /// Anything but an array has none.
    pub fn items(self) -> &'a [Any] {
        // SAFETY: an array has such a cell.
        if self.type_index() == ARRAY { unsafe { self.cell() } } else { &[] }
    }

    pub fn any(self, name: &str) -> PyResult<&'a Any> {
        self.field(name)
    }

    pub fn text(self, name: &str) -> PyResult<&'a str> {
        self.any(name).map(Any::text)
    }

    pub fn int(self, name: &str) -> PyResult<i32> {
        self.field(name).copied()
    }

    /// Of an `IntImm`, or the bits of a `FloatImm`.
    pub fn literal(self) -> PyResult<i64> {
        self.field("value").copied()
    }

    pub fn dtype(self) -> PyResult<DType> {
        self.field("dtype").copied()
    }
}

#[derive(Clone, Copy)]
pub enum Argument<'a> {
    Int(i64),
    Float(f64),
    DType(DType),
    Text(&'a str),
    Object(Option<Object<'a>>),
    Any(&'a Any),
}

impl<'a> From<Object<'a>> for Argument<'a> {
    fn from(object: Object<'a>) -> Self {
        Self::Object(Some(object))
    }
}

/// Keeps the results of calls alive until it is dropped.
#[derive(Default)]
pub struct Calls(std::cell::RefCell<Vec<NonNull<Header>>>);

impl Calls {
    /// Of a global function.
    pub fn call(&self, name: &str, arguments: &[Argument]) -> PyResult<Any> {
        let mut function = None;
        // SAFETY: the name lasts for the call.
        unsafe { (runtime().global)(&Slice { data: name.as_ptr(), length: name.len() }, &mut function) };
        let function = function.ok_or_else(|| failure(format!("this TVM has no `{name}`")))?;
        self.0.borrow_mut().push(function);
        self.apply(Object(function, PhantomData), arguments)
    }

    pub fn apply(&self, function: Object, arguments: &[Argument]) -> PyResult<Any> {
        let (mut strings, mut result, mut error) = (Vec::new(), Any::default(), None);
        let view = |argument: &Argument| {
            let (type_index, payload) = match *argument {
                Argument::Any(any) => return *any,
                Argument::Int(number) => (INT, number as u64),
                Argument::Float(number) => (FLOAT, number.to_bits()),
                Argument::DType(DType { code, bits, lanes }) => {
                    (DATA_TYPE, u64::from(code) | u64::from(bits) << 8 | u64::from(lanes) << 16)
                }
                Argument::Text(text) => {
                    strings.push(CString::new(text).unwrap_or_default());
                    (RAW_STRING, strings[strings.len() - 1].as_ptr() as u64)
                }
                Argument::Object(object) => object.map_or((NONE, 0), |it| (it.type_index(), it.handle() as u64)),
            };
            Any { type_index, small_length: 0, payload }
        };
        let views = Vec::from_iter(arguments.iter().map(view));
        // SAFETY: the views last for the call. An error starts with its kind and its message.
        unsafe {
            if (runtime().call)(function.0, views.as_ptr(), views.len() as i32, &mut result) == 0 {
                self.0.borrow_mut().extend(result.object().map(|object| object.0));
                return Ok(result);
            }
            (runtime().take_error)(&mut error);
            self.0.borrow_mut().extend(error);
            let message = error.map(|error| error.add(1).cast::<Slice<u8>>().add(1).read());
            let message = message.map(|message| String::from_utf8_lossy(slice(message.data, message.length)));
            Err(failure(format!("TVM refuses a node that tileguard has made: {}", message.unwrap_or_default())))
        }
    }

    /// The object in a result of one of its calls.
    pub fn kept(&self, result: Any) -> Option<Object<'_>> {
        result.object().map(|object| Object(object.0, PhantomData))
    }

    /// Calls a function that gives an object.
    pub fn make(&self, name: &str, arguments: &[Argument]) -> PyResult<Object<'_>> {
        self.kept(self.call(name, arguments)?).ok_or_else(|| failure(format!("`{name}` gives no object")))
    }
}

impl Drop for Calls {
    fn drop(&mut self) {
        // SAFETY: each is a reference that a call has handed over.
        self.0.get_mut().drain(..).for_each(|object| _ = unsafe { (runtime().release)(object) });
    }
}
