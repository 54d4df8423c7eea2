//! Reads a whole number as people and spreadsheets write it.

const WHOLE: &str = "is not a whole number";
const AMBIGUOUS: &str = "could be thousands or a fraction: write it without the separator";

/// The error completes a sentence that starts with the value.
pub fn parse(text: &str) -> Result<i64, &'static str> {
    let (sign, text) = match text.strip_prefix(['-', '\u{2212}']) {
        Some(rest) => ("-", rest),
        None => ("", text.strip_prefix('+').unwrap_or(text)),
    };
    let groups: Vec<_> = text.split(|it: char| !it.is_ascii_digit()).collect();
    let marks: Vec<_> = text.chars().filter(|it| !it.is_ascii_digit()).collect();
    let is_point = |mark: &char| matches!(mark, '.' | ',');
    let is_spacer = |mark: &char| mark.is_whitespace() || matches!(mark, '\'' | '\u{2019}');
    if groups.contains(&"") || !marks.iter().all(|mark| is_point(mark) || is_spacer(mark)) {
        return Err("is not a number");
    }
    // A point or comma that stands last, and only there, may start a fraction.
    let whole = match marks.split_last() {
        Some((last, others)) if is_point(last) && !others.contains(last) => {
            let fraction = groups[marks.len()];
            if others.is_empty()
                && fraction.len() == 3
                && groups[0].len() <= 3
                && !groups[0].starts_with('0')
            {
                return Err(AMBIGUOUS);
            }
            fraction
                .bytes()
                .all(|digit| digit == b'0')
                .then_some(&groups[..marks.len()])
                .ok_or(WHOLE)?
        }
        _ => &groups[..],
    };
    // In India, all groups but the last have two digits.
    let is_grouped = match whole {
        [first, middle @ .., last] => {
            first.len() <= 3 && last.len() == 3 && middle.iter().all(|it| matches!(it.len(), 2 | 3))
        }
        _ => true,
    };
    if !is_grouped || marks[..whole.len() - 1].iter().any(|mark| *mark != marks[0]) {
        return Err("is not a number");
    }
    format!("{sign}{}", whole.concat()).parse().or(Err("is too large"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_number_with_one_meaning_is_read() {
        for text in [
            "1200",
            "+1200",
            "01200",
            "1200.0",
            "1200,00",
            "1200.000",
            "1 200",
            "1\u{a0}200",
            "1'200",
            "1,200.00",
            "1.200,0",
        ] {
            assert_eq!(parse(text), Ok(1200), "{text}");
        }
        for (text, expected) in [
            ("-3", Ok(-3)),
            ("0.000", Ok(0)),
            ("1.200.000", Ok(1_200_000)),
            ("12,00,000", Ok(1_200_000)),
            ("1.200", Err(AMBIGUOUS)),
            ("1,000", Err(AMBIGUOUS)),
            ("2.5", Err(WHOLE)),
            ("1,200.5", Err(WHOLE)),
            ("99999999999999999999", Err("is too large")),
        ] {
            assert_eq!(parse(text), expected, "{text}");
        }
        for text in ["", "-", "ten", "1e3", "12 pcs", "1 2", "1.2.3", ".5", "1,200.000.000"] {
            assert_eq!(parse(text), Err("is not a number"), "{text}");
        }
    }
}
