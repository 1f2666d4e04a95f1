use std::io::{Read, repeat};

use super::*;

const LIST: &str = "apiVersion: v1
items:
- apiVersion: v1
  kind: Node
  metadata:
    creationTimestamp: null
    labels:
      role: \"true\"
      site: Zürich
    name: a
  spec:
    providerID: hcloud://1
- apiVersion: longhorn.io/v1beta2
  kind: Node
  metadata:
    name: other
kind: List
metadata:
  resourceVersion: \"\"
";
const NODE: &str = r#"{"kind": "Node", "metadata": {"name": "a", "labels": {"role": "true", "site": "Zürich"}},
"spec": {"providerID": "hcloud://1", "taints": null}}"#;

fn read(input: impl Read) -> Result<Snapshot, DumpError> {
    let mut dump = Dump::default();
    dump.read("f", input)?;
    dump.finish()
}

fn refusal(input: impl Read) -> String {
    let error = read(input).unwrap_err().to_string();
    assert!(error.ends_with(DUMP_COMMAND), "{error}");
    error.lines().next().unwrap().to_owned()
}

#[test]
fn every_shape_and_encoding_reads_the_same() {
    let shapes = [
        LIST.to_owned(),
        LIST.repeat(2),
        LIST.replace("kind: Node", "kind: node"),
        format!("```yaml\n{}```\n", LIST.replace("  ", "\u{a0} ")),
        format!("# saved by hand\n---\n{}---\n---\n{NODE}\n", LIST.replace("\"true\"", "true")),
        "kind: Node\nx: &l {role: 'true', site: Zürich}\nmetadata: {name: a, labels: *l}\nspec: {providerID: 'hcloud://1'}".into(),
        NODE.to_owned(),
        format!("{NODE}\n{NODE}"),
        format!("[{NODE}]"),
        format!(r#"{{"items": [{NODE}], "kind": "List"}}"#),
        format!(r#"{{"kind": "NodeList", "items": [{}]}}"#, NODE.replace(r#""kind": "Node","#, "")),
    ];
    let expected = read(LIST.as_bytes()).unwrap().nodes.0.unwrap();
    assert_eq!((expected.len(), expected[0].label("site")), (1, Some("Zürich")));
    for shape in shapes {
        let windows = shape.replace('\n', "\r\n");
        let marked = format!("\u{feff}{windows}");
        let wide =
            |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<_>>();
        let utf16 = [wide(&marked, u16::to_le_bytes), wide(&marked, u16::to_be_bytes)];
        for bytes in [shape.clone(), marked].map(String::into_bytes).into_iter().chain(utf16) {
            assert_eq!(read(&*bytes).unwrap().nodes.0.unwrap(), expected, "{shape}");
        }
    }
}

#[test]
fn a_list_that_is_cut_anywhere_is_refused() {
    let json = format!(r#"{{"items": [{NODE}], "kind": "List"}}"#);
    for (whole, from, to) in
        [(LIST, LIST.find("items").unwrap(), LIST.find(" List").unwrap()), (&*json, 1, json.len())]
    {
        for end in from..to {
            let error = refusal(&whole.as_bytes()[..end]);
            assert!(error.contains("cut short"), "at {end}: {error}");
        }
    }
}

#[test]
fn what_is_no_dump_is_named() {
    for (text, named) in [
        (" \n", "f: it is empty"),
        ("Name:               a\nRoles:              <none>\n", "kubectl describe"),
        ("NAME   STATUS\na      Ready\n", "no -o"),
        ("Error from server (Forbidden): no", "error message"),
        ("apiVersion: v1\nitems: []\nkind: List\n", "kinds in it: none"),
        ("kind: Secret\nmetadata: {name: a}\n", "kinds in it: Secret"),
        ("kind: Node.\n", "f:1: its kind is not one word"),
        ("hello", "f:1: this is no Kubernetes object"),
        (
            "{\"items\": [\n{\"kind\": \"Node\",\n\"metadata\": {\"name\": \"a\"}, \"spec\": {\"taints\": \"hunter2\"}}]}",
            "f: Node a is cut short or damaged at spec.taints",
        ),
        ("kind: List\nitems:\n- kind: Node\n  metadata: {name: a}\n  spec: hunter2\n", "f: Node a"),
        ("{\"items\": [\n,]}", "f:2: this is not valid JSON"),
    ] {
        let error = refusal(text.as_bytes());
        assert!(error.contains(named) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn endless_deep_and_multiplied_input_is_refused() {
    assert!(refusal(repeat(0)).contains("not text"));
    assert!(refusal(&b"k\0i\0n\0d\0"[..]).contains("UTF-16 with a byte order mark"));
    assert!(refusal(b"{\"a\": \"".chain(repeat(b'x'))).contains("larger than 16 MiB"));
    assert!(refusal(format!("a: {}", "[".repeat(100_000)).as_bytes()).starts_with("f:1:"));
    assert!(refusal("{\"items\":".repeat(100_000).as_bytes()).starts_with("f:1:"));
    let level = |n: usize| format!("l{0}: &l{0} [*l{n}, *l{n}, *l{n}, *l{n}]\n", n + 1);
    let bomb = format!("l0: &l0 [1]\n{}", (0..40).map(level).collect::<String>());
    assert!(refusal(bomb.as_bytes()).contains("larger than 16 MiB"));
}
