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

fn parsed(name: &str) -> Ttir {
    Ttir::parse(&text(name), ["X", "Y", "Out", "n"].map(String::from).into()).unwrap()
}

/// A number is the size of a dense tensor, or an integer, as the kernel has it.
fn launch(ttir: &Ttir, numbers: &[i64], programs: i64) -> Launch {
    let argument = |(at, &number)| match ttir.pointee_bytes(at) {
        Some(element_bytes) => {
            let strided = Strided { axes: vec![[number, 1]], element_bytes, alignment: 16, storage: None };
            Argument::Tensor(Tensor::new(&strided, element_bytes, None))
        }
        None => Argument::Integer(number),
    };
    Launch { grid: [programs, 1, 1], arguments: numbers.iter().enumerate().map(argument).collect() }
}

/// `tamper` stands between the writer and the second proof. Gives the masks, and the text that was proved.
fn legalized(
    (name, numbers, programs): Case,
    options: Options,
    tamper: fn(String) -> String,
) -> Result<(Masks, String), Error> {
    let (original, mut proved) = (parsed(name), String::new());
    let found = original.legalize(&launch(&original, numbers, programs), options, &mut |masks| {
        proved = tamper(original.masked(masks));
        Ttir::parse(&proved, Vec::new()).map(Arc::new)
    })?;
    Ok((found.masks.expect("the launch needs masks"), proved))
}

/// A file, the numbers of a launch, and its programs.
type Case = (&'static str, &'static [i64], i64);

const ADD: Case = ("add", &[1000, 1000, 1024, 1000], 8);
const ROW_SUMS: Case = ("row_sums", &[800, 8, 100], 8);
const HISTOGRAM: Case = ("histogram", &[64, 10, 3], 1);
const OVERFLOW: Case = ("add", &[1 << 32; 4], 1 << 25);

/// Each file's model, and that of its mended form.
pub fn models() -> Vec<Program> {
    let with_mended = |case: Case| {
        let (masks, mended) = legalized(case, Options::default(), |text| text).unwrap();
        let (original, mended) = (parsed(case.0), Ttir::parse(&mended, Vec::new()).unwrap());
        let launch = launch(&original, case.1, case.2);
        let mut of_mended = launch.clone();
        of_mended.arguments.extend(original.hidden_values(&masks, &launch).unwrap().into_iter().map(Argument::Integer));
        [original.model(&launch), mended.model(&of_mended)]
    };
    [ADD, ROW_SUMS, HISTOGRAM, OVERFLOW].into_iter().flat_map(with_mended).collect()
}

#[test]
fn a_report_has_places_a_counterexample_and_a_contract() {
    let ttir = parsed("add");
    let short = launch(&ttir, ADD.1, 8);
    let LaunchReport { report, causes, .. } = ttir.report(&short).unwrap();
    let sites = report.sites.iter().map(|site| (&site.buffer[..], site.verdict.word())).collect_vec();
    assert_eq!(sites, [("X", "unsafe"), ("Y", "proved"), ("Out", "proved")]);
    assert_eq!(causes, [Some(Cause::Outside), None, None]);
    assert_eq!(report.sites[0].location, Some(("kernels.py".into(), 6)));
    assert!(
        matches!(&report.sites[0].verdict, Verdict::Unsafe { inputs, .. } if inputs == &[("program_id(0)".into(), 7)])
    );
    assert!(ttir.suggestion(&short).unwrap().unwrap().contains("num_programs(0) * 128 <= (span of X)"));
    assert!(ttir.report(&launch(&ttir, &[1024; 4], 8)).unwrap().report.is_proved());
}

#[test]
fn only_the_ends_that_can_be_passed_get_a_mask() {
    let upper = Ends { lower: false, upper: true };
    let ends = |case| legalized(case, Options::default(), |text| text).unwrap().0.ends();
    assert_eq!(ends(ADD), [upper, Ends::NONE, Ends::NONE]);
    assert_eq!(ends(ROW_SUMS), [upper, Ends::NONE]);
    assert_eq!(ends(HISTOGRAM), [Ends::NONE, Ends::BOTH, Ends::NONE, Ends::BOTH]);
    assert_eq!(ends(OVERFLOW), [Ends::NONE; 3]);
}

#[test]
fn masks_that_trap_or_count_are_proved_too() {
    let trap = Options { out_of_bounds: OutOfBounds::Trap, ..Options::default() };
    let count = Options { count_drops: true, ..Options::default() };
    for (options, outside, op) in [(trap, Outside::Trap, "tt.assert"), (count, Outside::Count, "tt.atomic_rmw")] {
        let (masks, text) = legalized(("add", &[1000; 4], 8), options, |text| text).unwrap();
        assert_eq!((masks.outside, text.matches(op).count()), (outside, 2));
    }
}

#[test]
fn the_second_proof_refuses_a_mask_that_is_off_by_one() {
    let at_most = |text: String| text.replace("predicate = 2 : i64", "predicate = 3 : i64");
    let error = legalized(ROW_SUMS, Options::default(), at_most).unwrap_err();
    assert!(error.to_string().contains("is not proved"), "{error}");
}

/// The span and the gaps of a tensor say of each offset whether it is an element.
#[test]
fn a_tensor_has_just_the_elements_of_its_strides() {
    let (ttir, mut exact) = (parsed("histogram"), 0);
    for seed in seeds(1500) {
        let mut random = fastrand::Rng::with_seed(seed);
        let axes = (0..random.usize(1..4)).map(|_| [random.i64(1..4), random.i64(-2..14)]).collect_vec();
        let offsets = axes.iter().map(|&[size, stride]| (0..size).map(move |at| at * stride));
        let elements = offsets.multi_cartesian_product().map(|terms| terms.iter().sum::<i64>()).collect_vec();
        let element_bytes = ttir.pointee_bytes(1).unwrap();
        let tensor = Tensor::new(
            &Strided { axes, element_bytes, alignment: 16, storage: None },
            element_bytes,
            Some(Meaning::Tensor),
        );
        let offset = elements[random.usize(..elements.len())] + random.i64(-1..2);
        let mut launch = launch(&ttir, &[64, 0, 1], 1);
        let Argument::Tensor(keys) = launch.arguments[0].clone() else { unreachable!() };
        launch.arguments[0] = Argument::Tensor(keys.with_contents(Contents::Between([offset; 2])));
        launch.arguments[1] = Argument::Tensor(tensor);
        let is_proved = ttir.report(&launch).unwrap().causes[1].is_none();
        assert!(!is_proved || elements.contains(&offset), "seed {seed}");
        exact += usize::from(is_proved == elements.contains(&offset));
    }
    assert_floor("offsets that are told exactly", exact, 1400, 1500);
}

#[test]
fn a_syntax_error_has_its_line() {
    let error = |text: &str| Ttir::parse(text, Vec::new()).err().unwrap().to_string();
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
