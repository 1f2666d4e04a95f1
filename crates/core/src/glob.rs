//! Patterns in which `*` stands for any run of characters and `?` for one.

pub fn matches(pattern: &str, text: &str) -> bool {
    let text: Vec<char> = text.chars().collect();
    // Whether the pattern so far matches the first `i` characters. No pattern can make this slow.
    let mut reached = vec![false; text.len() + 1];
    reached[0] = true;
    for symbol in pattern.chars() {
        if symbol == '*' {
            for i in 1..reached.len() {
                reached[i] |= reached[i - 1];
            }
            continue;
        }
        for (i, &c) in text.iter().enumerate().rev() {
            reached[i + 1] = reached[i] && (symbol == '?' || symbol == c);
        }
        reached[0] = false;
    }
    reached[text.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_must_cover_the_whole_text() {
        for (pattern, text) in [("web-*", "web-"), ("*-?", "a-b-é"), ("*", ""), ("a*b*c", "abcbc")] {
            assert!(matches(pattern, text), "{pattern} {text}");
        }
        for (pattern, text) in [("web", "web-1"), ("eb*", "web"), ("?", ""), ("a.c", "abc"), ("", "a")] {
            assert!(!matches(pattern, text), "{pattern} {text}");
        }
    }
}
