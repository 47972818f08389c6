//! The command line, as a user sees it.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::snapshots::snapshot;

const TAIL: &str = "examples/tail.tile";
const GATHER: &str =
    "kernel gather(n: i32, Index: i32[4], A: f32[n], Padded: f32[n] fill(-inf), Out: f32[4]) grid(1) block(4) {
  Out[thread.x] = A[Index[thread.x]] + Padded[thread.x];
}
";

/// The exit code, standard output and standard error.
pub fn tileguard(arguments: &[&str], input: impl AsRef<[u8]>) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tileguard"));
    command
        .args(arguments)
        .env("CUDA_VISIBLE_DEVICES", "")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    _ = child.stdin.take().unwrap().write_all(input.as_ref());
    let output = child.wait_with_output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

fn run(source: &str, arguments: Value, flags: &[&str]) -> (i32, Value, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, arguments.to_string()).unwrap();
    let (code, output, errors) =
        tileguard(&[&["run", "-", "--json", "--args", file.path().to_str().unwrap()], flags].concat(), source);
    (code, serde_json::from_str(&output).unwrap_or_default(), errors)
}

#[test]
fn check_explains_each_finding() {
    let source =
        "kernel findings(n: i32, A: f16[4, n] align(16), Out: f16[8] align(16)) grid(1) block(1) requires n >= 9 {
  shared S: f16[6];
  cp.async S[0 +: 8], A[0, 8 +: 8];
  Out[0 +: 8] = A[1, 0 +: 8];
  local Small: i32[1];
  Small[0] = 0;
  Out[Small[0]] = 1.0;
}";
    let (code, output, errors) = tileguard(&["check", "-"], source);
    assert_eq!(code, 1);
    snapshot("check", &(errors + &output));
    let (_, output, errors) = tileguard(&["check", TAIL], "");
    snapshot("check_tail", &(errors + &output));
    let report: Value = serde_json::from_str(&tileguard(&["check", TAIL, "--json"], "").1).unwrap();
    snapshot("check_json", &serde_json::to_string_pretty(&report).unwrap());
}

#[test]
fn legalize_warns_only_of_an_access_that_is_always_outside() {
    assert_eq!(tileguard(&["legalize", TAIL], "").2, "");
    let (code, _, errors) =
        tileguard(&["legalize", "-"], "kernel k(n: i32, A: i32[n]) grid(1) block(1) {\n  A[n] = 1;\n}");
    assert_eq!(code, 0);
    assert!(
        errors.starts_with("warning: this access goes outside `A` in every launch") && errors.contains("<stdin>:2:3"),
        "{errors}"
    );
}

#[test]
fn run_keeps_the_valid_tail_and_says_where_it_ran() {
    let (code, output, errors) = tileguard(&["run", TAIL, "--args", "examples/tail.json"], "");
    assert_eq!((code, output.lines().last()), (0, Some("B = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0]")));
    assert!(errors.contains("running in the interpreter"));
    let (code, _, errors) = tileguard(&["run", TAIL, "--args", "examples/tail.json", "--device", "gpu"], "");
    assert!(code == 2 && errors.contains("no GPU can be used"));
}

#[test]
fn run_finds_a_bad_index_in_three_ways() {
    let bad = json!({ "n": 3, "Index": [0, 7, 2, -1], "A": [1, 2, 3] });
    let (code, output, _) = run(GATHER, bad.clone(), &["--raw", "--keep-going"]);
    assert_eq!(
        (code, &output["illegal"]),
        (1, &json!([{ "line": 2, "buffer": "A" }, { "line": 2, "buffer": "Padded" }]))
    );
    let (code, output, errors) = run(GATHER, bad.clone(), &["--report"]);
    assert_eq!((code, &output["buffers"]["Out"]), (0, &json!([1.0, 0.0, 3.0, "-inf"])));
    assert_eq!(output["dropped"][0], json!({ "line": 2, "buffer": "A", "elements": 2, "first": [7], "distance": 0 }));
    assert!(errors.contains("2 elements were outside `A`"));
    let (code, _, errors) = run(GATHER, bad, &["--on-oob", "trap"]);
    assert!(
        code == 1 && errors.contains("trapped, in block (0, 0, 0), thread (1, 0, 0)") && errors.contains(":2:19"),
        "{errors}"
    );
    assert_eq!(run(GATHER, json!({ "n": 3 }), &["--on-oob", "trap"]).0, 0, "a buffer with a fill does not trap");
}

#[test]
fn bad_arguments_are_refused_with_their_cause() {
    for (arguments, cause) in [
        (json!({}), "no value for `n`"),
        (json!({ "n": 1.5 }), "does not fit in i32"),
        (json!({ "n": -1 }), "of `A` is -1"),
        (json!({ "n": 2, "A": [1] }), "needs 2 elements"),
        (json!({ "n": 1, "A": ["one"] }), "`A[0]` is \"one\""),
        (json!({ "A": [[1, 2], [3]] }), "`A[1]` is no list of 2"),
        (json!({ "n": 4, "A": [[1, 2], [3, 4]] }), "its shape is [2, 2]"),
        (json!({ "a": [1] }), "no parameter \"a\""),
        (json!({ "A": "a.npz" }), "must be a list"),
        (json!({ "n": 2_000_000_000 }), "past the limit"),
        (json!([1]), "not a JSON object"),
    ] {
        let (code, _, errors) = run(GATHER, arguments, &[]);
        assert!(code == 2 && errors.contains(cause), "{errors}");
    }
}

#[test]
fn a_failure_leaves_the_output_file_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("with a space.ptx");
    std::fs::write(&path, "old").unwrap();
    let (code, _, errors) = tileguard(&["emit", "-", "-o", path.to_str().unwrap()], format!("{GATHER}kernel broken("));
    assert!(code == 2 && errors.contains("<stdin>:4:15"), "{errors}");
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "old");
    assert_eq!(tileguard(&["emit", "-", "--arch", "sm_90", "-o", path.to_str().unwrap()], GATHER).0, 0);
    assert!(std::fs::read_to_string(&path).unwrap().contains(".target sm_90"));
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn an_output_that_would_destroy_an_input_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, GATHER).unwrap();
    let path = file.path().to_str().unwrap();
    for command in [&["emit"][..], &["legalize", "--diff"], &["legalize", TAIL], &["fmt", TAIL]] {
        let (code, _, errors) = tileguard(&[command, &[path, "-o", path]].concat(), "");
        assert!(code == 2 && errors.contains("would overwrite"), "{errors}");
        assert_eq!(std::fs::read_to_string(path).unwrap(), GATHER);
    }
}

#[test]
fn saving_never_replaces_an_input() {
    let array = npy("<f8", "False", "(1,)", &0.1f64.to_le_bytes());
    let (folder, [input]) = folder_with([("A.npy", &array)]);
    let (argument, roundabout) = (format!("A={input}"), folder.path().join("."));
    let (code, _, errors) = tileguard(&["run", TAIL, &argument, "--save", roundabout.to_str().unwrap()], "");
    assert!(code == 2 && errors.contains("would overwrite"), "{errors}");
    assert_eq!((std::fs::read(input).unwrap(), std::fs::read_dir(&folder).unwrap().count()), (array, 1));
}

#[test]
fn arguments_are_read_as_python_writes_them() {
    let source = "kernel k(m: i32, n: i32, x: f32, A: f32[m, n] strides(4, 1), B: f32[n, m]) grid(m) block(4) {
        B[thread.x, block.x] = max(A[block.x, thread.x], x);
    }";
    let (_folder, [file]) =
        folder_with([("a.json", br#"{"x": -Infinity, "A": [[1, NaN, 3], [Infinity, 5.5, true]]}"#)]);
    let (_, output, errors) = tileguard(&["run", "-", "--json", "--args", &file], source);
    assert!(output.contains(r#""B":[1.0,"inf","-inf",5.5,3.0,1.0]"#), "{output}{errors}");
    assert!(tileguard(&["run", "-", "x=0", "A=[[1], [2]]"], source).1.ends_with("B[0, :] = [1.0, 2.0]\n"));
    assert_eq!(tileguard(&["run", "-", "x=0", "A=[[], []]"], source).0, 0);
}

#[test]
fn a_false_assume_is_named_by_every_command() {
    let kernel = |fact| {
        format!("kernel k(n: i32, A: f32[n]) grid(1) block(1) {{ if n > 4 {{\nassume {fact};\nA[3] = 1.0; }} }}")
    };
    for command in [&["check"][..], &["check", "--json"], &["legalize"], &["emit"], &["run", "n=1"]] {
        let errors = |fact| tileguard(&[&command[..1], &["-"], &command[1..]].concat(), kernel(fact)).2;
        assert!(
            errors("n < 4").contains("`assume` is false") && errors("n < 4").contains("<stdin>:2:1"),
            "{command:?}"
        );
        assert!(!errors("n < 9").contains("warning"), "{command:?}");
    }
}

#[test]
fn one_number_is_a_list_of_one() {
    assert_eq!(tileguard(&["run", TAIL, "A=5"], "").1, "A = [5.0]\nB = [5.0]\n");
}

#[test]
fn check_warns_where_there_is_nothing_to_prove() {
    let kernel = |rest| format!("kernel k(n: i32, A: f32[n]) grid(1) block(1) {rest}");
    for (source, warning) in [
        (kernel("{ for j in n - 1..-1 step -1 { A[j] = 1.0; } }"), Some("no launch reaches this access")),
        (kernel("requires n % 8 == 0 requires n % 8 == 4 { A[n] = A[0]; }"), Some("this access, or 1 more")),
        (kernel("{ for j in 0..n { A[j] = 1.0; } }"), None),
        (kernel("{ if n < 0 { A[0] = 1.0; } }"), None),
        ("// kernel".into(), Some("has no kernel")),
    ] {
        let (code, _, errors) = tileguard(&["check", "-"], source);
        assert!(code == 0 && warning.map_or(errors.is_empty(), |warning| errors.contains(warning)), "{errors}");
    }
}

#[test]
fn a_file_as_people_save_it_gives_the_same_result() {
    let clean = format!("// größe 尺寸\n{GATHER}");
    let saved = format!("\u{feff}{}", clean.trim_end().replace('\n', "\r\n").replace("  ", "\t"));
    assert_eq!(tileguard(&["legalize", "-"], saved), tileguard(&["legalize", "-"], clean));
    let (code, _, errors) = tileguard(&["fmt", "-"], b"// gr\xf6\xdfe");
    assert!(code == 2 && errors.contains("UTF-8"));
}

#[test]
#[cfg(not(feature = "mlir"))]
fn a_build_without_mlir_says_how_to_get_it() {
    for arguments in [&["check", "tests/mlir/proved.mlir"][..], &["legalize", "-", "--format", "mlir"]] {
        let (code, _, errors) = tileguard(arguments, "");
        assert!(code == 2 && errors.contains("--features mlir"), "{errors}");
    }
}

/// A folder with these files in it, and the path of each.
fn folder_with<const N: usize>(files: [(&str, &[u8]); N]) -> (tempfile::TempDir, [String; N]) {
    let folder = tempfile::tempdir().unwrap();
    let paths = files.map(|(name, contents)| {
        std::fs::write(folder.path().join(name), contents).unwrap();
        folder.path().join(name).to_str().unwrap().to_owned()
    });
    (folder, paths)
}

#[test]
fn several_files_give_what_one_file_with_their_kernels_gives() {
    let (_folder, [gather, broken]) = folder_with([("a gather.tile", GATHER.as_bytes()), ("broken.tile", b"kernel (")]);
    let joined = format!("{}\n{GATHER}", std::fs::read_to_string(TAIL).unwrap());
    for command in ["legalize", "fmt", "emit"] {
        assert_eq!(tileguard(&[command, TAIL, &gather], ""), tileguard(&[command, "-"], &joined));
        let (code, output, errors) = tileguard(&[command, &broken, TAIL, TAIL], "");
        assert!(
            code == 2 && output.is_empty() && errors.contains("broken.tile:1:8") && errors.contains("named `tail`")
        );
    }
    let (code, output, _) = tileguard(&["check", "--json", TAIL, &gather], "");
    let kernels = &serde_json::from_str::<Value>(&output).unwrap()["kernels"];
    assert_eq!((code, &kernels[0]["file"], &kernels[1]["file"]), (1, &json!(TAIL), &json!(gather)));
}

#[test]
fn a_diff_shows_only_the_guards() {
    let (code, diff, _) = tileguard(&["legalize", "--diff", "-"], GATHER.replace("  ", "   "));
    assert_eq!(code, 0);
    snapshot("gather_diff", &diff);
    assert_eq!(tileguard(&["legalize", "--diff", "-"], tileguard(&["legalize", "-"], GATHER).1).1, "");
}

#[test]
fn formatting_can_be_checked_and_mended() {
    let clean = tileguard(&["fmt", TAIL], "").1;
    let (windows, untidy) =
        (format!("\u{feff}{}", clean.replace('\n', "\r\n")), clean.replace("cp.wait 0", "cp.wait  0"));
    let (_folder, [first, second]) = folder_with([("a.tile", windows.as_bytes()), ("b.tile", untidy.as_bytes())]);
    let (code, diff, _) = tileguard(&["fmt", "--check", &first, &second], "");
    assert!(code == 1 && !diff.contains("a.tile") && diff.contains("-  cp.wait  0;\n+  cp.wait 0;"), "{diff}");
    assert_eq!(tileguard(&["fmt", "--write", &first, &second], "").0, 0);
    assert_eq!([first, second].map(|path| std::fs::read_to_string(path).unwrap()), [windows, clean]);
}

#[test]
fn arguments_can_stand_on_the_command_line() {
    let (_, output, _) = tileguard(&["run", "-", "Index=[1, 0, 5, 2]", "A=.5,2,1e2", "Padded=1,1,inf"], GATHER);
    assert!(output.ends_with("Out = [3.0, 1.5, inf, -inf]\n"), "{output}");
    for (argument, cause) in
        [("n", "not NAME=VALUE"), ("n=x", "does not fit"), ("A=none.npy", "cannot read `none.npy`")]
    {
        let (code, _, errors) = tileguard(&["run", "-", argument], GATHER);
        assert!(code == 2 && errors.contains(cause), "{errors}");
    }
}

/// As `numpy.save` writes it.
fn npy(descr: &str, is_fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': {is_fortran}, 'shape': {shape}, }}");
    [b"\x93NUMPY\x01\x00\x76\x00", format!("{header:117}\n").as_bytes(), data].concat()
}

#[test]
fn arrays_go_in_and_out_in_their_shape() {
    let source = "kernel k(m: i32, n: i32, A: i16[m, n] strides(8, 2), B: bf16[n, m]) grid(m) block(4) {
        B[thread.x, block.x] = A[block.x, thread.x] as bf16;
    }";
    let columns = [1.0, 4.0, 2.0, 5.0, 3.0, 6.0].map(f64::to_be_bytes).concat();
    let (folder, [good, short, fraction, text]) = folder_with([
        ("a.npy", &npy(">f8", "True", "(2, 3)", &columns)),
        ("short.npy", &npy(">f8", "True", "(2, 3)", &columns[..40])),
        ("fraction.npy", &npy("<f4", "False", "(1, 1)", &0.5f32.to_le_bytes())),
        ("text.npy", &npy("|S1", "False", "(1, 1)", b"a")),
    ]);
    let out = folder.path().join("out");
    let run = |argument: String| tileguard(&["run", "-", &argument, "--save", out.to_str().unwrap()], source);
    for (path, cause) in [(short, "cannot be read"), (fraction, "0.5 does not fit in i16"), (text, "no integer")] {
        let (code, _, errors) = run(format!("A={path}"));
        assert!(code == 2 && errors.contains(cause) && !out.exists(), "{errors}");
    }
    let (_, output, errors) = run(format!("A={good}"));
    assert!(output.starts_with("A[0, :] = [1, 2, 3]\nA[1, :] = [4, 5, 6]\nB[0, :] = [1.0, 4.0]\n"), "{output}{errors}");
    let saved = npyz::NpyFile::new(std::fs::File::open(out.join("B.npy")).unwrap()).unwrap();
    assert_eq!(saved.shape(), [3, 2]);
    assert_eq!(saved.into_vec::<f32>().unwrap(), [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = Command::new(env!("CARGO_BIN_EXE_tileguard"));
    command.stdout(writer.try_clone().unwrap()).stderr(writer);
    assert_eq!(command.args(["check", TAIL]).status().unwrap().code(), Some(1));
}

#[test]
fn completions_know_the_options() {
    assert!(["bash", "zsh", "fish"].iter().all(|shell| tileguard(&["completions", shell], "").1.contains("on-oob")));
}
