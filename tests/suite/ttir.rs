//! The adapter for Triton, on TTIR that Triton has printed. The Python tests run its output.

use std::sync::Arc;

use itertools::Itertools;
use tileguard::host::{Outside, Program, Verdict};
use tileguard::{Options, OutOfBounds};
use tileguard_adapters::triton::*;

use crate::any_text::ttir_is_refused_or_printed;
use crate::mutation::mutate;
use crate::support::*;

fn text(name: &str) -> String {
    std::fs::read_to_string(format!("tests/ttir/{name}.ttir")).unwrap()
}

fn launch(arguments: &[i64], programs: i64) -> Launch {
    let (arguments, grid) = (arguments.iter().copied().map(Some).collect(), [programs, 1, 1].map(Some));
    Launch { arguments, grid, passed_spans: Vec::new() }
}

/// `tamper` stands between the writer and the second proof. Gives the masks, and the text that was proved.
fn legalized(
    name: &str,
    launch: &Launch,
    options: Options,
    tamper: fn(String) -> String,
) -> Result<(Masks, String), Error> {
    let (original, mut proved) = (Ttir::parse(&text(name))?, String::new());
    let pointers = original.sites().into_iter().map(|(pointer, ..)| pointer).unique().collect_vec();
    let span = |&pointer| SpanArgument { pointers: vec![pointer], ty: Some("i64".into()), is_multiple_of_16: false };
    let found = original.legalize(launch, options, &mut |masks| {
        proved = tamper(original.masked(masks, &pointers.iter().map(span).collect_vec()));
        let mut launch = launch.clone();
        launch.arguments.resize(original.argument_count(), None);
        launch.passed_spans = pointers.iter().copied().zip(original.argument_count()..).collect();
        launch.arguments.extend(pointers.iter().map(|&at| launch.arguments[at]).collect_vec());
        launch.arguments.push(Some(masks.ends.len() as i64));
        Ok::<_, Error>((Arc::new(Ttir::parse(&proved)?), launch))
    })?;
    Ok((found.masks.expect("the launch needs masks"), proved))
}

/// Each file's model, and that of its masked form, for any launch.
pub fn models() -> Vec<Program> {
    let with_masked = |name| {
        let (_, masked) = legalized(name, &Launch::default(), Options::default(), |text| text).unwrap();
        let (original, masked) = (Ttir::parse(&text(name)).unwrap(), Ttir::parse(&masked).unwrap());
        let pointers = original.sites().into_iter().map(|(pointer, ..)| pointer).unique();
        let launch = Launch { passed_spans: pointers.zip(original.argument_count()..).collect(), ..Launch::default() };
        [original.model(&[], &self::launch(&[800, 800, 800, 100], 6)), masked.model(&[], &launch)]
    };
    ["add", "row_sums", "histogram"].into_iter().flat_map(with_masked).collect()
}

#[test]
fn a_report_has_places_a_counterexample_and_a_contract() {
    let names = ["X", "Y", "Out", "n"].map(String::from);
    let ttir = Ttir::parse(&text("add")).unwrap();
    let report = ttir.report(&names, &launch(&[1000, 1000, 1024, 1000], 8)).unwrap();
    let sites = report.sites.iter().map(|site| (&site.buffer[..], site.verdict.word())).collect_vec();
    assert_eq!(sites, [("X", "unsafe"), ("Y", "proved"), ("Out", "proved")]);
    assert_eq!(report.sites[0].location, Some(("kernels.py".into(), 6)));
    assert!(
        matches!(&report.sites[0].verdict, Verdict::Unsafe { inputs, .. } if inputs == &[("program_id(0)".into(), 7)])
    );
    assert!(report.suggestion.unwrap().contains("num_programs(0) * 128 <= (span of X)"));
    assert!(ttir.report(&names, &launch(&[1024; 4], 8)).unwrap().is_proved());
}

#[test]
fn only_the_ends_that_can_be_passed_get_a_mask() {
    let upper = Ends { lower: false, upper: true };
    let ends = |name, launch| legalized(name, &launch, Options::default(), |text| text).unwrap().0.ends;
    assert_eq!(ends("add", launch(&[1000, 1000, 1024, 1000], 8)), [upper, Ends::NONE, Ends::NONE]);
    assert_eq!(ends("row_sums", launch(&[800, 8, 100], 8)), [upper, Ends::NONE]);
    assert_eq!(ends("histogram", launch(&[64, 10, 3], 1)), [Ends::NONE, Ends::BOTH, Ends::NONE, Ends::BOTH]);
}

#[test]
fn masks_that_trap_or_count_are_proved_too() {
    let trap = Options { out_of_bounds: OutOfBounds::Trap, ..Options::default() };
    let count = Options { count_drops: true, ..Options::default() };
    for (options, outside, op) in [(trap, Outside::Trap, "tt.assert"), (count, Outside::Count, "tt.atomic_rmw")] {
        let (masks, text) = legalized("add", &launch(&[1000; 4], 8), options, |text| text).unwrap();
        assert_eq!((masks.outside, text.matches(op).count()), (outside, 2));
    }
}

#[test]
fn the_second_proof_refuses_a_mask_that_is_off_by_one() {
    let at_most = |text: String| text.replace("predicate = 2 : i64", "predicate = 3 : i64");
    let error = legalized("row_sums", &launch(&[800, 8, 100], 8), Options::default(), at_most).unwrap_err();
    assert!(error.to_string().contains("is not proved"), "{error}");
}

#[test]
fn a_syntax_error_has_its_line() {
    let error = |text: &str| Ttir::parse(text).err().unwrap().to_string();
    assert!(error(&text("add").replace("(%at_0, %at)", "(%at_0, %none)")).contains("line 11"));
    assert!(error(&text("add").replace("\"tt.splat\"(%X) :", "\"tt.splat\"(%X)")).contains("line 17"));
    assert!(error("").contains("an operation"));
}

#[test]
fn printing_is_stable_and_any_text_is_refused_or_printed() {
    let (files, mut read) = (files_ending_in("tests/ttir", "ttir"), 0);
    for (name, text) in &files {
        let printed = reprint(text).unwrap();
        assert_eq!(reprint(&printed).unwrap(), printed, "{name}");
    }
    for seed in seeds(3000) {
        let mut random = fastrand::Rng::with_seed(seed);
        let text = (0..random.u8(1..4))
            .fold(files[random.usize(..files.len())].1.clone(), |text, _| mutate(&text, &mut random));
        let cut = if seed % 8 == 0 { random.usize(..=text.len()) } else { text.len() };
        read += usize::from(ttir_is_refused_or_printed(&text[..cut]));
    }
    assert_floor("texts that are read", read, 1000, 3000);
}
