//! Loop invariants against the interpreter, on loops that are all `var`s, tests and small tables.

use fastrand::Rng;
use itertools::Itertools;
use tileguard::access::{self, analyze};
use tileguard::ir::interp::{self, Reading};

use crate::support::*;

fn value(random: &mut Rng) -> String {
    let [a, b] = [(); 2].map(|()| random.choice(["x", "y", "z", "x", "y", "n", "i"]).unwrap());
    let small = random.i64(0..8);
    let choices = [
        a.to_owned(),
        small.to_string(),
        format!("{a} + {}", small % 3),
        format!("{a} - 1"),
        format!("({a} & {small})"),
        format!("({a} + {b}) / 2"),
        format!("min({a}, {b})"),
        format!("({a} + 1) % {small}"),
        "Data[i & 7]".into(),
    ];
    random.choice(choices).unwrap()
}

fn statements(random: &mut Rng, depth: u32) -> String {
    let count = random.usize(2..5);
    let statement = |_| {
        let (var, op) = (random.choice(["x", "y", "z"]).unwrap(), random.choice(["<", "<=", ">", "==", "!="]).unwrap());
        let test = format!("{var} {op} {}", value(random));
        match random.u8(..if depth == 0 { 8 } else { 12 }) {
            0..2 => format!("{var} = {var} + {};", random.i64(-1..3)),
            2..4 => format!("{var} = {};", value(random)),
            4 => format!("{}[{}] = 1;", random.choice(["Fixed", "Sized"]).unwrap(), value(random)),
            5..7 => format!("if {test} {{ Fixed[100] = 1; }}"),
            7 => format!("if {test} {{ return; }}"),
            8..10 => format!("if {test} {{ {} }}", statements(random, depth - 1)),
            10 => format!(
                "for i in {}..{} {{ {} }}",
                random.i64(0..2),
                random.choice(["n", "4", "min(x, 5)"]).unwrap(),
                statements(random, depth - 1)
            ),
            _ => format!(
                "var fuel = 5; while fuel > 0 && {test} {{ fuel = fuel - 1; {} }}",
                statements(random, depth - 1)
            ),
        }
    };
    (0..count).map(statement).join(" ")
}

#[test]
fn no_site_that_an_invariant_proves_is_reached_outside() {
    const SEEDS: u64 = 600;
    let (mut proved, mut reached) = (0, 0);
    for seed in seeds(SEEDS) {
        let random = &mut Rng::with_seed(seed);
        let [x, y, z] = [(); 3].map(|()| random.choice(["0", "0", "1", "7", "n", "n - 1"]).unwrap());
        let original = kernel(&format!(
            "kernel k(n: i32, Data: i8[8], Fixed: i8[8], Sized: i8[n]) grid(1) block(1) {{
               var x = {x}; var y = {y}; var z = {z};
               for i in 0..n {{ {} }}
               let i = 0; {}
             }}",
            statements(random, 2),
            statements(random, 0)
        ));
        let mut analysis = analyze(&original);
        let verdicts = access::verdicts(&mut analysis).unwrap();
        proved += verdicts.iter().filter(|&&is_proved| is_proved).count();
        for n in (0..10).cycle().take(40) {
            let mut launch = arguments(&original, &[n], |_, _| random.i64(-2..10)).unwrap();
            for access in interp::run(&original, &mut launch, Reading::KeepGoing).unwrap().illegal {
                let at = analysis.sites.iter().position(|site| site.place == access.place).unwrap();
                assert!(!verdicts[at], "seed {seed}: WRONG PROOF of {access:?} in\n{original}");
                reached += 1;
            }
        }
    }
    assert_floor("proved sites in loops", proved, 1400, SEEDS);
    assert_floor("illegal accesses in loops", reached, 22_500, SEEDS);
}
