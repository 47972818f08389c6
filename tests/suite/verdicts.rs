//! Tests that are data. In `tests/verdicts`, every site is proved but those that a line's comment names.

use itertools::Itertools;
use tileguard::Verdict;
use tileguard::ir::parse;

use crate::support::*;

#[test]
fn each_site_has_the_verdict_that_its_line_says() {
    let mut wrong = Vec::new();
    for (name, source) in files("tests/verdicts") {
        let mut found = vec![Vec::new(); source.lines().count()];
        for kernel in
            parse(&source).unwrap_or_else(|error| panic!("{name}:{}: {error}", line_of(&source, error.span()))).kernels
        {
            for site in tileguard::check(&kernel).unwrap().sites {
                let word = match site.verdict {
                    Verdict::Proved => continue,
                    Verdict::Unsafe(_) => "unsafe",
                    Verdict::Unknown => "unknown",
                };
                found[line_of(&source, kernel.places.span(site.place)) - 1]
                    .push(format!("{word} {}", kernel[kernel[site.place].buffer].name));
            }
        }
        for (at, (line, found)) in source.lines().zip(found).enumerate() {
            let (wanted, found) = (line.split_once("// <- ").map_or("", |(_, wanted)| wanted), found.join(", "));
            wrong.extend((wanted != found).then(|| format!("{name}:{}: `{found}` in {}", at + 1, line.trim())));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// The kernels of `tests/errors.tile` have a blank line between them.
#[test]
fn each_error_is_on_its_line_and_says_its_cause() {
    let cases = std::fs::read_to_string("tests/errors.tile").unwrap();
    for source in cases.split("\n\n") {
        let (line, wanted) =
            source.lines().enumerate().find_map(|(at, line)| Some((at + 1, line.split_once("// <- ")?.1))).unwrap();
        let error = parse(source)
            .and_then(|module| tileguard::check(&module.kernels[0]))
            .err()
            .unwrap_or_else(|| panic!("accepted:\n{source}"));
        let message = [error.to_string()].into_iter().chain(error.help().map(String::from)).join(": ");
        assert!(
            message.contains(wanted) && line_of(source, error.span()) == line,
            "{message} at {:?} in\n{source}",
            error.span()
        );
    }
}
