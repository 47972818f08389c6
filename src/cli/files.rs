//! Reading and writing files and the standard streams.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use tileguard::ir::limits;

use super::{Failure, Result};
use tileguard::report::Source;
use tileguard::report::source::{ERROR, plain};

pub fn is_standard(path: &Path) -> bool {
    path == Path::new("-")
}

pub fn failure(message: impl AsRef<str>) -> Failure {
    Failure(plain(ERROR, message.as_ref()))
}

/// The text of a file, without a byte-order mark.
pub fn read(path: &Path) -> Result<String> {
    let most = limits::SOURCE_BYTES;
    let mut text = String::with_capacity(path.metadata().map_or(0, |file| file.len().min(most)) as usize + 1);
    let reader: io::Result<Box<dyn Read>> =
        if is_standard(path) { Ok(Box::new(io::stdin())) } else { File::open(path).map(|file| Box::new(file) as _) };
    let size = reader.and_then(|reader| reader.take(most + 1).read_to_string(&mut text));
    match size.map_err(|error| failure(format!("cannot read `{}`: {error}", path.display())))? {
        size if size as u64 > most => Err(failure(format!("`{}` is past the limit of {most} bytes", path.display()))),
        _ => Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text)),
    }
}

pub fn source(path: &Path) -> Result<Source> {
    Ok(Source::new(name_of(path), read(path)?))
}

pub fn name_of(path: &Path) -> String {
    if is_standard(path) { "<stdin>".into() } else { path.display().to_string() }
}

pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let result = if is_standard(path) {
        io::stdout().write_all(bytes).and_then(|()| io::stdout().flush())
    } else {
        replace(path, bytes)
    };
    match result {
        // A reader such as `head` has all that it wants.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(failure(format!("cannot write `{}`: {error}", path.display())))
        }
        _ => Ok(()),
    }
}

/// Refuses an output that is one of the inputs, for results that could not stand in for them.
pub fn keep_sources(inputs: &[PathBuf], output: &Path) -> Result<()> {
    let target = output.canonicalize().ok().filter(|it| it.is_file() && !is_standard(output));
    match inputs.iter().find(|input| target.is_some() && input.canonicalize().ok() == target) {
        Some(input) => {
            Err(failure(format!("the output would overwrite the input `{}`: write it elsewhere", input.display())))
        }
        None => Ok(()),
    }
}

pub fn print(text: &str) -> Result<()> {
    write(Path::new("-"), text.as_bytes())
}

/// Writes beside the file and renames, so that a failure leaves the old contents.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let (target, old) = (path.canonicalize().unwrap_or_else(|_| path.into()), path.metadata().ok());
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        // A device or a pipe must be written to, not replaced.
        return std::fs::write(path, bytes);
    }
    let mut file =
        tempfile::Builder::new().make_in(target.parent().unwrap_or(Path::new(".")), |name| File::create_new(name))?;
    file.write_all(bytes)?;
    old.map_or(Ok(()), |old| file.as_file().set_permissions(old.permissions()))?;
    file.persist(target).map(drop).map_err(|error| error.error)
}

/// Prints to standard error, in colour only on a terminal.
pub fn diagnose(message: &str) {
    _ = writeln!(anstream::stderr(), "{message}\n");
}
