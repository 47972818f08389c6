//! The promise, held against the interpreter on generated kernels.

use strum::VariantArray;
use tileguard::access::{self, analyze};
use tileguard::ir::interp::{self, FaultKind, Reading};
use tileguard::ir::*;
use tileguard::{Options, OutOfBounds, Verdict, ptx};

use crate::generator::Generator;
use crate::support::*;

#[test]
fn a_legalized_kernel_is_proved_and_gives_the_safe_results() {
    const SEEDS: u64 = 500;
    let (mut proved, mut guarded, mut illegal) = (0, 0, 0);
    for seed in seeds(SEEDS) {
        let mut generator = Generator::new(seed);
        let original = kernel(&generator.source());
        let mut analysis = analyze(&original);
        let verdicts = access::verdicts(&mut analysis).unwrap();
        let is_proved =
            |place| analysis.sites.iter().zip(&verdicts).any(|(site, &is_proved)| site.place == place && is_proved);
        let text = legal(&original).to_string();
        let reread = kernel(&text);
        assert!(
            access::verdicts(&mut analyze(&reread)).unwrap().iter().all(|&it| it),
            "seed {seed}: not proved afresh:\n{text}"
        );
        assert_eq!(legal(&reread).to_string(), text, "seed {seed}: legalizing twice");
        proved += verdicts.iter().filter(|&&it| it).count();
        guarded += verdicts.iter().filter(|&&it| !it).count();
        for launch in (0..8).filter_map(|_| generator.launch(&original)) {
            let mut wanted = launch.clone();
            let report = interp::run(&original, &mut wanted, Reading::KeepGoing).unwrap();
            assert_eq!(report.fault, None, "seed {seed}:\n{original}");
            illegal += report.illegal.len();
            for access in report.illegal {
                assert!(
                    !is_proved(access.place),
                    "seed {seed}: WRONG PROOF of {access:?} with {:?} in\n{original}",
                    launch.scalars
                );
            }
            let found = interpret(&reread, &launch, Reading::Raw);
            assert_eq!(
                difference(&original, &wanted, &found),
                None,
                "seed {seed} with {:?}:\n{original}\n{text}",
                launch.scalars
            );
        }
    }
    assert_floor("proved sites", proved, 8800, SEEDS);
    assert_floor("guarded sites", guarded, 5700, SEEDS);
    assert_floor("illegal accesses", illegal, 17_500, SEEDS);
}

#[test]
fn the_canonical_form_is_stable_and_means_the_same() {
    const SEEDS: u64 = 300;
    let mut launches = 0;
    for seed in seeds(SEEDS) {
        let mut generator = Generator::new(seed);
        let original = kernel(&generator.source());
        let reread = kernel(&original.to_string());
        assert_eq!(reread.to_string(), original.to_string());
        if let Some(launch) = generator.launch(&original) {
            assert_eq!(
                interpret(&reread, &launch, Reading::Safe),
                interpret(&original, &launch, Reading::Safe),
                "seed {seed}"
            );
            launches += 1;
        }
    }
    assert_floor("launches of reread kernels", launches, 190, SEEDS);
}

#[test]
fn counting_and_trapping_see_the_same_elements_outside() {
    const SEEDS: u64 = 150;
    let mut traps = 0;
    for seed in seeds(SEEDS) {
        let mut generator = Generator::new(seed);
        let original = kernel(&generator.source());
        let with =
            |options| tileguard::legalize(&original, options).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        let counting = with(Options { count_drops: true, ..Options::default() });
        let trapping = with(Options { out_of_bounds: OutOfBounds::Trap, ..Options::default() });
        for mut launch in (0..4).filter_map(|_| generator.launch(&original)) {
            let (wanted, mut stopped) = (interpret(&original, &launch, Reading::Safe), launch.clone());
            let fault = interp::run(&trapping.kernel, &mut stopped, Reading::Raw).unwrap().fault;
            launch.buffers.extend(counting.drops.as_ref().map(|drops| drops.counters()));
            let found = interpret(&counting.kernel, &launch, Reading::Raw);
            assert_eq!(difference(&original, &wanted, &found), None, "seed {seed}");
            let dropped = counting.drops.as_ref().map_or(Vec::new(), |drops| drops.read(found.buffers.last().unwrap()));
            let has_no_fill =
                |name: &Name| original.buffers.iter().any(|(_, buffer)| buffer.name == *name && buffer.fill.is_none());
            let must_trap = dropped.iter().any(|it| has_no_fill(&it.buffer));
            assert_eq!(
                fault.map(|it| it.kind),
                must_trap.then_some(FaultKind::Trap),
                "seed {seed}: {dropped:?}\n{original}"
            );
            assert!(must_trap || stopped == wanted, "seed {seed}");
            traps += usize::from(must_trap);
        }
    }
    assert_floor("launches that trap", traps, 350, SEEDS);
}

#[test]
fn each_witness_reaches_its_site() {
    const SEEDS: u64 = 25;
    let mut witnesses = 0;
    for seed in seeds(SEEDS) {
        let original = kernel(&Generator::new(seed).source());
        for site in tileguard::check(&original).unwrap().sites {
            let Verdict::Unsafe(witness) = site.verdict else { continue };
            let layouts = Launch::new(&original, &witness.scalars).unwrap().layouts;
            let contents = |id: BufferId| {
                witness.buffers[id.index()]
                    .clone()
                    .unwrap_or_else(|| Elements::zeros(original[id].element, layouts[id.index()].extent as usize))
            };
            let mut launch = Arguments {
                scalars: witness.scalars.clone(),
                buffers: original.header().buffer_params().map(contents).collect(),
            };
            let illegal = interp::run(&original, &mut launch, Reading::KeepGoing).unwrap().illegal;
            assert!(illegal.iter().any(|access| access.place == site.place), "seed {seed}");
            witnesses += 1;
        }
    }
    assert_floor("witnesses", witnesses, 280, SEEDS);
}

#[test]
#[ignore = "needs ptxas: run tools/test"]
fn ptxas_accepts_generated_kernels() {
    for seed in seeds(120) {
        let arch = ptx::Arch::VARIANTS[seed as usize % ptx::Arch::VARIANTS.len()];
        assemble_legalized(&kernel(&Generator::new(seed).source()), arch);
    }
}

#[test]
fn changed_kernels_are_refused_or_keep_the_promise() {
    const SEEDS: u64 = 300;
    let mut launches = 0;
    for seed in seeds(SEEDS) {
        let mut generator = Generator::new(seed);
        let text = (0..2).fold(generator.source(), |text, _| crate::mutation::mutate(&text, &mut generator.random));
        crate::any_text::is_refused_or_printed(&text);
        launches += crate::any_text::keeps_the_promise(&text).unwrap_or(0);
    }
    assert_floor("launches of changed kernels", launches, 145, SEEDS);
}
