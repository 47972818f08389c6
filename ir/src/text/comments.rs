//! Keeps each comment beside what it is about.

use super::lexer::TokenKind;
use super::parser::Parser;
use crate::*;

impl Parser<'_> {
    fn next_comment_before(&mut self, end: u32) -> Option<(Span, Name)> {
        let span = self.tokens.comments.front().copied().filter(|span| span.start < end)?;
        self.tokens.comments.pop_front();
        Some((span, self.source[span.range()][2..].trim_end().into()))
    }

    /// Whether code stands before it on its line.
    fn is_trailing(&self, comment: Span) -> bool {
        !self.source[..comment.start as usize].rsplit(['\n', '\r']).next().unwrap_or_default().trim().is_empty()
    }

    pub(super) fn last_comments(&mut self) -> Vec<Name> {
        std::iter::from_fn(|| self.next_comment_before(u32::MAX)).map(|(_, text)| text).collect()
    }

    /// A blank line stays, since a comment above one is about the file and not about the kernel.
    pub(super) fn comments_above(&mut self, name: Span) {
        while let Some((span, text)) = self.next_comment_before(name.start) {
            let (rest, header) = (&self.source[span.end as usize..], &mut self.b.header);
            let gap = &rest[..rest.len() - rest.trim_start().len()];
            header.blank_lines.extend((gap.matches('\n').count() > 1).then_some(header.comments.len()));
            header.comments.push(text);
        }
    }

    /// A comment that ends a line is about the part before it, and any other about the part that it is in or before.
    pub(super) fn comments_on(&mut self, parts: &[(HeaderPart, Span)]) {
        while let Some((span, text)) = self.next_comment_before(self.token.span.start) {
            let next = parts.partition_point(|(_, part)| part.end <= span.start);
            let (earlier, is_between) = (parts[next - 1].0, parts.get(next).is_none_or(|it| span.start < it.1.start));
            // A line can end in only one comment.
            let is_free = self.b.header.part_comments.last().is_none_or(|it| (it.part, it.trailing) < (earlier, true));
            let trailing = is_between && is_free && self.is_trailing(span);
            let part = if trailing { earlier } else { parts.get(next).map_or(HeaderPart::Body, |part| part.0) };
            self.b.header.part_comments.push(HeaderComment { part, trailing, text });
        }
    }

    pub(super) fn comment_after_body(&mut self) {
        let next = if self.token.kind == TokenKind::End { u32::MAX } else { self.token.span.start };
        if self.tokens.comments.front().is_some_and(|&span| self.is_trailing(span))
            && let Some((_, text)) = self.next_comment_before(next)
        {
            self.b.header.part_comments.push(HeaderComment { part: HeaderPart::Body, trailing: true, text });
        }
    }

    /// Keeps the comments and the blank lines that stand before the next token.
    pub(super) fn trivia(&mut self) {
        let next = self.token.span.start;
        self.written_to = self.written_to.max(self.last_span.end);
        loop {
            let comment = self.next_comment_before(next);
            let start = comment.as_ref().map_or(next, |(span, _)| span.start);
            // A comment from inside the last statement has no gap before it.
            let gap = self.source.get(self.written_to as usize..start as usize).unwrap_or("");
            let breaks = gap.matches('\n').count();
            if breaks > 1 && !self.b.body.is_empty() && (comment.is_some() || self.token.text != "}") {
                self.b.push(StmtKind::BlankLine);
            }
            let Some((span, text)) = comment else { return };
            let follows_comment = matches!(self.b.body.last(), Some(Stmt { kind: StmtKind::Comment { .. }, .. }));
            self.b.push(StmtKind::Comment { text, trailing: breaks == 0 && !follows_comment });
            self.written_to = self.written_to.max(span.end);
        }
    }
}
