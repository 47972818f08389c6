//! The examples in the manual are real.

use itertools::Itertools;

use crate::cli::tileguard;
use crate::support::files_ending_in;

/// The language and the text of each fenced block.
fn blocks() -> Vec<(String, String)> {
    let pages = files_ending_in("docs", "md").into_iter().chain(files_ending_in(".", "md"));
    let fenced = |(_, page): (String, String)| {
        let parts = page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
        parts.map(|(language, text)| (language.to_owned(), text.to_owned())).collect_vec()
    };
    pages.flat_map(fenced).collect()
}

#[test]
fn each_rewrite_is_what_legalize_prints() {
    let mut count = 0;
    for (_, text) in blocks() {
        let Some((file, _)) = text.strip_prefix("// Before (").and_then(|rest| rest.split_once(".tile")) else {
            continue;
        };
        let output = tileguard(&["legalize", &format!("tests/rewrites/{file}.tile")], "").1;
        let (mut printed, shown) =
            (output.lines().map(str::trim), text.split("// After").nth(1).unwrap().lines().skip(1));
        for line in shown.map(str::trim).filter(|line| !line.starts_with("//")) {
            assert!(printed.any(|it| it == line), "{file} does not give `{line}`:\n{output}");
        }
        count += 1;
    }
    assert!(count >= 7, "only {count} rewrites are shown");
}

#[test]
fn each_command_prints_what_is_shown() {
    let sessions = blocks().into_iter().filter(|(language, _)| language == "console").collect_vec();
    assert!(sessions.len() >= 2, "only {} commands are shown", sessions.len());
    for (_, text) in sessions {
        let (command, shown) = text.split_once('\n').unwrap();
        let (_, output, errors) = tileguard(&command.split(' ').skip(2).collect_vec(), "");
        assert_eq!(errors + &output, shown);
    }
}

#[test]
fn each_whole_kernel_legalizes() {
    let is_whole = |text: &str| text.lines().any(|line| line.starts_with("kernel ") && line.ends_with('{'));
    let kernels = blocks().into_iter().filter(|(language, text)| language.is_empty() && is_whole(text)).collect_vec();
    assert!(kernels.len() >= 3, "only {} whole kernels are shown", kernels.len());
    for (_, text) in kernels {
        let (code, _, errors) = tileguard(&["legalize", "-"], &text);
        assert_eq!(code, 0, "{errors}");
    }
}
