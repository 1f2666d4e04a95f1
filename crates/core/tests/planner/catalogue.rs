use kubemoor_core::Code;

#[test]
fn the_manual_lists_exactly_the_codes_that_exist_with_their_severities() {
    let rows =
        include_str!("../../../../docs/findings.md").lines().filter_map(|line| line.strip_prefix("| `"));
    let mut documented: Vec<_> =
        rows.map(|row| row.split(" | ").take(2).collect::<Vec<_>>().join(" ")).collect();
    let mut existing: Vec<_> =
        Code::ALL.iter().map(|code| format!("{code}` {}", code.severity().as_str())).collect();
    documented.sort();
    existing.sort();
    assert_eq!(documented, existing);
}
