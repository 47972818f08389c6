//! A source file, and diagnostics that point into it.

use std::sync::OnceLock;

use crate::ir::{self, Module, Span};
use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

/// A diagnostic that is ready to print. It has colours, which `anstream` takes out where they do not belong.
#[derive(Debug)]
pub struct Failure(pub String);

pub const ERROR: Level = Level::ERROR;
pub const WARNING: Level = Level::WARNING;
pub const NOTE: Level = Level::NOTE;

/// A line under a diagnostic.
pub enum Note {
    Fact(String),
    Help(String),
}

pub struct Source {
    name: String,
    text: String,
    line_starts: OnceLock<Vec<usize>>,
}

/// A diagnostic with no place.
pub fn plain(level: Level, title: &str) -> String {
    Renderer::styled().render(&[Group::with_title(level.primary_title(title))])
}

impl Source {
    /// `name` is what diagnostics call the file.
    pub fn new(name: String, text: String) -> Self {
        Self { name, text, line_starts: OnceLock::new() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn parse(&self) -> Result<Module, Failure> {
        ir::parse(&self.text).map_err(|error| self.failure(&error))
    }

    fn line_starts(&self) -> &[usize] {
        self.line_starts
            .get_or_init(|| std::iter::once(0).chain(self.text.match_indices('\n').map(|(at, _)| at + 1)).collect())
    }

    /// The line of a byte, from 1.
    fn line_at(&self, offset: u32) -> usize {
        self.line_starts().partition_point(|&start| start <= offset as usize)
    }

    /// The line and the column where `span` starts, from 1.
    pub fn position(&self, span: Span) -> (usize, usize) {
        let line = self.line_at(span.start);
        (line, self.text[self.line_starts()[line - 1]..span.start as usize].chars().count() + 1)
    }

    pub fn render(&self, level: Level, title: &str, span: Span, label: &str, notes: &[Note]) -> String {
        // Only the span's own lines are handed over, so that many findings in a long file stay quick.
        let (line, starts) = (self.line_at(span.start), self.line_starts());
        let (start, end) = (starts[line - 1], starts.get(self.line_at(span.end)).copied().unwrap_or(self.text.len()));
        let mark = AnnotationKind::Primary.span(span.start as usize - start..span.end as usize - start);
        let snippet = Snippet::source(&self.text[start..end]).line_start(line).path(&self.name);
        let notes = notes.iter().map(|note| match note {
            Note::Fact(text) => Level::NOTE.message(text),
            Note::Help(text) => Level::HELP.message(text),
        });
        let group = level.primary_title(title).element(snippet.annotation(if label.is_empty() {
            mark
        } else {
            mark.label(label)
        }));
        Renderer::styled().render(&[group.elements(notes)])
    }

    pub fn failure(&self, error: &ir::Error) -> Failure {
        let help = Vec::from_iter(error.help().map(|help| Note::Help(help.into())));
        Failure(self.render(ERROR, &error.to_string(), error.span(), "", &help))
    }

    pub fn failure_at(&self, span: Span, message: impl ToString) -> Failure {
        Failure(self.render(ERROR, &message.to_string(), span, "", &[]))
    }
}
