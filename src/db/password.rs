//! Keeps a URL's password out of messages.

use percent_encoding::percent_decode_str;

/// Masks the password of `url` wherever a driver's `message` echoes it, whole or in pieces.
///
/// A password with an unescaped `@` or `/` is misread, and its pieces come back as host or port.
pub fn mask_password(message: &str, url: &str) -> String {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let in_authority = rest.rsplit_once('@').and_then(|(user, _)| user.split_once(':'));
    let in_query = rest.split_once("password=");
    let in_query = in_query.and_then(|(_, value)| value.split('&').next());
    let passwords = in_authority.map(|(_, password)| password).into_iter().chain(in_query);
    let mut secrets = Vec::new();
    for password in passwords {
        let decoded = percent_decode_str(password).decode_utf8_lossy();
        secrets.extend(words(password).chain(words(&decoded)).map(str::to_owned));
    }
    let mask = |piece: &str| {
        let word = piece.trim_end_matches(is_separator);
        match secrets.iter().any(|secret| secret == word) {
            true => piece.replacen(word, "***", 1),
            false => piece.to_owned(),
        }
    };
    redact(&message.split_inclusive(is_separator).map(mask).collect::<String>())
}

/// Masks all that a message quotes. Without the URL, any of it may be a misread password.
pub fn mask_quotes(message: &str) -> String {
    let unquoted: Vec<_> = redact(message).split('"').step_by(2).map(str::to_owned).collect();
    unquoted.join("\"***\"")
}

/// Cuts a message from libpq where it starts to quote a URL, or a part that it cannot decode.
fn redact(message: &str) -> String {
    let quotes_url = message.contains("://") || message.contains("percent-encoded");
    match message.split_once('"').filter(|_| quotes_url) {
        Some((start, _)) => format!("{start}(a part of the URL)"),
        None => message.trim_end().to_owned(),
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(is_separator).filter(|word| !word.is_empty())
}

fn is_separator(character: char) -> bool {
    !character.is_alphanumeric()
}

#[cfg(test)]
mod tests {
    use super::mask_quotes;

    #[test]
    fn a_misread_password_is_masked_without_its_url() {
        let message = mask_quotes("could not translate host name \"ss@db\" to address");
        assert_eq!(message, "could not translate host name \"***\" to address");
    }
}
