//! MLIR as text: parsing, printing, and the places and names that the author wrote.

use std::cell::RefCell;

use std::rc::Rc;

use melior::Context;
use melior::diagnostic::DiagnosticSeverity;
use melior::ir::block::BlockArgument;
use melior::ir::operation::{OperationLike, OperationPrintingFlags};
use melior::ir::*;

use super::snapshot::{as_result, name_of};
use super::{Error, Function, Site, check_named, handle, legalize_named, load_dialects};
use crate::ir::Span;

const MAX_DEPTH: u64 = crate::ir::limits::NESTING / 2;

/// The contents of an `.mlir` file.
pub struct Text<'a> {
    depth: u64,
    source: &'a str,
    line_starts: Vec<usize>,
    /// The source with each `loc(...)` of an operation or an argument blanked out, if it has any. MLIR then gives each
    /// its place in the text.
    unlocated: Option<String>,
}

/// Names values as the text does, if there is one.
pub(super) struct Names<'a>(pub Option<&'a Text<'a>>);

impl Names<'_> {
    pub fn of(&self, value: Value) -> String {
        let written = self.0.and_then(|text| text.name_of(value));
        written.unwrap_or_else(|| match as_result(value) {
            Some(result) => format!("the {}", name_of(result.owner())),
            None => BlockArgument::try_from(value).map_or(String::new(), |it| format!("%arg{}", it.argument_number())),
        })
    }
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_$.-".contains(c)
}

impl<'a> Text<'a> {
    pub fn new(source: &'a str) -> Self {
        let line_starts = std::iter::once(0).chain(source.match_indices('\n').map(|(at, _)| at + 1)).collect();
        let (depth, unlocated) = scan(source);
        Self { depth, source, line_starts, unlocated }
    }

    /// The word in the text that a location of [`Self::check`] or [`Self::legalize`] points at.
    pub fn span(&self, location: Location) -> Option<Span> {
        let line =
            location.is_file_line_col_range().then(|| location.file_line_col_range_start_line().checked_sub(1))??;
        let start = self.line_starts.get(line)? + location.file_line_col_range_start_column().checked_sub(1)?;
        let rest = self.source.get(start..)?;
        let word = rest.char_indices().skip(1).find(|&(_, c)| !is_in_word(c)).map_or(rest.len(), |(at, _)| at);
        Some(Span { start: start as u32, end: (start + word) as u32 })
    }

    /// An argument is located at its name, and a result after the list of its operation's names.
    fn name_of(&self, value: Value) -> Option<String> {
        let span = self.span(value.location())?;
        let Some(result) = as_result(value) else {
            return Some(self.source[span.range()].to_owned()).filter(|word| word.starts_with('%'));
        };
        let list = self.source[..span.start as usize].trim_end().strip_suffix('=')?.trim_end();
        let names = list.rsplit(['\n', '{']).next()?.split(',').map(str::trim).collect::<Vec<_>>();
        (names.len() == result.owner().result_count()).then_some(())?;
        let name = names[result.result_number()];
        name.rfind('%').map(|at| name[at..].to_owned())
    }

    fn parse<'c>(&self, context: &'c Context, source: &str) -> Result<Module<'c>, Error<'c>> {
        let invalid = |location, message: &str| Error::Invalid { location, message: message.into() };
        let nowhere = Location::unknown(context);
        if source.contains('\0') {
            return Err(invalid(nowhere, "the text has a NUL character"));
        }
        // MLIR's parser would overflow the stack.
        let nesting = crate::ir::Error::check_limit(Span::default(), "the nesting of brackets", self.depth, MAX_DEPTH);
        nesting.map_err(|error| Error::Analysis { location: nowhere, error })?;
        let first = Rc::new(RefCell::new(None));
        let noted = first.clone();
        let handler = context.attach_diagnostic_handler(move |diagnostic| {
            if let DiagnosticSeverity::Error = diagnostic.severity() {
                noted.borrow_mut().get_or_insert((diagnostic.location().to_raw(), diagnostic.to_string()));
            }
            true
        });
        let module = Module::parse(context, source);
        context.detach_diagnostic_handler(handler);
        module.ok_or_else(|| match first.take() {
            // SAFETY: a location lives as long as its context.
            Some((location, message)) => invalid(unsafe { Location::from_raw(location) }, &message),
            None => invalid(nowhere, "this is no MLIR"),
        })
    }

    /// [`check`](super::check), with places in the text.
    pub fn check<'c>(&self, context: &'c Context) -> Result<Vec<Function<'c>>, Error<'c>> {
        let module = self.parse(context, self.unlocated.as_deref().unwrap_or(self.source))?;
        check_named(handle(module.as_operation()), &Names(Some(self)))
    }

    /// [`legalize`](super::legalize): the new text, and the sites that stay unproved. A text that needs no change comes
    /// back as it is. Locations are printed if the text has any.
    pub fn legalize<'c>(
        &self,
        context: &'c Context,
        options: tileguard_passes::Options,
    ) -> Result<(String, Vec<Site<'c>>), Error<'c>> {
        let run = |source| {
            let module = self.parse(context, source)?;
            let legalized = legalize_named(handle(module.as_operation()), &Names(Some(self)), options)?;
            Ok((module, legalized))
        };
        load_dialects(context);
        let (outcome, unlocated) = (run(self.source), self.unlocated.as_deref());
        let has_places = !outcome.as_ref().is_ok_and(|(_, legalized)| legalized.left.is_empty());
        let placed = unlocated.filter(|_| has_places).map(run).transpose()?;
        let (module, legalized) = outcome?;
        let left = placed.map_or(legalized.left, |(_, placed)| placed.left);
        if !legalized.is_changed {
            return Ok((self.source.into(), left));
        }
        Ok((self.print(&module)?, left))
    }

    /// The text as [`Self::legalize`] would print it.
    pub fn canonical<'c>(&self, context: &'c Context) -> Result<String, Error<'c>> {
        self.print(&self.parse(context, self.source)?)
    }

    fn print<'c>(&self, module: &Module<'c>) -> Result<String, Error<'c>> {
        let flags = OperationPrintingFlags::new().enable_debug_info(self.unlocated.is_some(), false);
        let root = module.as_operation();
        root.to_string_with_flags(flags).map_err(|it| Error::internal(root.location(), it.to_string()))
    }
}

/// Finds how deep the brackets nest, and blanks out each `loc(...)` that is not the value of an attribute or an alias.
fn scan(source: &str) -> (u64, Option<String>) {
    let (bytes, mut at) = (source.as_bytes(), 0);
    let (mut depth, mut deepest, mut open, mut blanked) = (0u64, 0, None, None);
    // The last byte outside comments that is no space.
    let mut last = b' ';
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'/' if bytes.get(at + 1) == Some(&b'/') => {
                at += bytes[at..].iter().take_while(|&&it| it != b'\n').count();
                continue;
            }
            b'"' => {
                at += 1;
                while bytes.get(at).is_some_and(|&it| it != b'"') {
                    at += 1 + usize::from(bytes[at] == b'\\');
                }
            }
            b'l' if bytes[at..].starts_with(b"loc(") && open.is_none() => {
                let starts_word = at > 0 && !is_in_word(bytes[at - 1].into()) && !b"@%#!^".contains(&bytes[at - 1]);
                open = (starts_word && !b"=,[(<".contains(&last)).then_some((at, depth));
            }
            b'(' | b'[' | b'{' => (depth, deepest) = (depth + 1, deepest.max(depth + 1)),
            b')' | b']' | b'}' => {
                depth = depth.saturating_sub(1);
                if let Some((start, _)) = open.take_if(|open| open.1 == depth) {
                    let text: &mut Vec<u8> = blanked.get_or_insert_with(|| bytes.to_vec());
                    text[start..=at].iter_mut().filter(|it| **it != b'\n').for_each(|it| *it = b' ');
                }
            }
            _ => {}
        }
        last = if byte.is_ascii_whitespace() { last } else { byte };
        at += 1;
    }
    (deepest, blanked.and_then(|text| String::from_utf8(text).ok()))
}
