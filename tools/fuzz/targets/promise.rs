#![no_main]
#![allow(dead_code)]

#[path = "../../../tests/suite/any_text.rs"]
mod any_text;
#[path = "../../../tests/suite/generator.rs"]
mod generator;
#[path = "../../../tests/suite/mutation.rs"]
mod mutation;
#[path = "../../../tests/suite/support.rs"]
mod support;

libfuzzer_sys::fuzz_target!(|text: &str| {
    any_text::keeps_the_promise(text);
});

// Changed bytes hardly ever leave a valid kernel.
libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    let text = mutation::mutate(&String::from_utf8_lossy(&data[..size]), &mut fastrand::Rng::with_seed(seed.into()));
    if text.len() > most {
        return size;
    }
    data[..text.len()].copy_from_slice(text.as_bytes());
    text.len()
});
