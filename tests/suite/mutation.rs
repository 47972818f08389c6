//! Small changes to a kernel's text that often leave it valid.

use fastrand::Rng;
use itertools::Itertools;

use crate::generator::Generator;

const ALIKE: [&str; 6] = [
    "+ - * / % & | ^ << >>",
    "< <= > >= == !=",
    "&& ||",
    "min max cdiv",
    "i4 u4 i8 u8 i16 u16 i32 u32 i64 f8e4m3 f16 bf16 f32 f64",
    "0 1 2 3 4 7 8 15 16 31 32 63 64 255 256 2147483647 2147483648 4611686018427387904 9223372036854775807",
];

fn class(c: char) -> u8 {
    match c {
        _ if c.is_alphanumeric() || "_.".contains(c) => 0,
        _ if "+-*/%&|^<>=!".contains(c) => 1,
        _ => 2,
    }
}

pub fn mutate(text: &str, random: &mut Rng) -> String {
    match random.u8(..40) {
        _ if text.is_empty() => Generator::new(random.u64(..)).source(),
        0 => Generator::new(random.u64(..)).source(),
        1..8 => move_line(text, random),
        _ => replace_word(text, random),
    }
}

fn move_line(text: &str, random: &mut Rng) -> String {
    let mut lines = text.lines().collect_vec();
    let (from, to) = (random.usize(..lines.len()), random.usize(..lines.len()));
    match random.u8(..3) {
        0 => drop(lines.remove(from)),
        1 => lines.insert(to, lines[from]),
        _ => lines.swap(from, to),
    }
    lines.join("\n")
}

fn replace_word(text: &str, random: &mut Rng) -> String {
    let runs = text.chars().chunk_by(|&c| class(c));
    let mut words = runs.into_iter().map(|(_, run)| String::from_iter(run)).collect_vec();
    let places = words.iter().positions(|word| word.starts_with(|c| class(c) < 2)).collect_vec();
    let Some(&at) = random.choice(&places) else { return text.into() };
    let any = |list: &'static str, random: &mut Rng| random.choice(list.split(' ').collect_vec()).unwrap_or_default();
    let (word, other) = (&words[at], &words[places[random.usize(..places.len())]]);
    words[at] = match (word.parse::<i64>(), ALIKE.iter().find(|list| list.split(' ').contains(&&word[..]))) {
        (Ok(number), _) if random.bool() => number.saturating_add(random.i64(-2..=2)).to_string(),
        (_, Some(list)) if random.u8(..4) > 0 => any(list, random).into(),
        _ if random.bool() => other.clone(),
        _ => {
            format!("({word} {} {})", any(ALIKE[0], random), if random.bool() { other } else { any(ALIKE[5], random) })
        }
    };
    words.concat()
}
