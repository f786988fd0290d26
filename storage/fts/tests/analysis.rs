//! What each parser makes of text.

use concord_fts::Parser;

/// Tokens with spaces between them, or `+` where they are joined.
fn cut(parser: &str, text: &str) -> String {
    let mut shown = String::new();
    Parser::from_name(parser).unwrap().analyze(text, |token| {
        assert!(text.get(token.source.clone()).is_some_and(|source| !source.is_empty()) && !token.text.is_empty());
        shown.extend([if token.joined { "+" } else { " " }, str::from_utf8(token.text).unwrap()]);
    });
    shown.trim_start().to_owned()
}

#[test]
fn parsers_cut_and_fold_as_documented() {
    let cases = [
        ("standard", "Can't jump 32.3_a I", "can t jump 32 3 a i"),
        ("standard", "Crème cre\u{300}me ＵＳＢ ﬁn Straße ǅ", "creme creme usb fin strasse dz"),
        ("standard", "Łódź Øl Œuvre İSTANBUL ırmak Việt", "lodz ol oeuvre istanbul irmak viet"),
        ("standard", "ΟΔΟΣ οδός ᾨδή", "οδοσ οδοσ ωδη"),
        ("standard", "Йод ёж и\u{306}", "йод ёж й"),
        ("standard", "हिन्दी தமிழ் עִבְרִית", "हिन्दी தமிழ் עִבְרִית"),
        ("standard", "co\u{ad}op zero\u{200b}width \u{301}a ❤️ 1️⃣", "coop zero width a 1"),
        ("standard", "Kettle™ H₂O don’t—stop", "kettle tm h2o don t stop"),
        ("standard", "新款usb水壶。好", "新+款 usb 水+壶 好"),
        ("standard", "ｶﾞｲﾄﾞ ガイト\u{3099}を人々", "ガ+イ+ド ガ+イ+ド+を+人+々"),
        ("standard", "문서를 \u{1106}\u{116e}\u{11ab}", "문+서+를 문"),
        ("standard", "น้ำดี", "น้+ำ+ดี"),
        ("english", "The cook’s kettles were boiling; it's S", "the cook kettl were boil it s"),
        ("multilingual", "社会物流总额增5.3% Crème", "社会 物流 总额 增 5 3 creme"),
        ("multilingual", "データベースを開く 문서를", "データベース を 開く 문+서+를"),
        ("multilingual", "ภาษาไทย", "ภาษา ไทย"),
        ("ngram", "Abcd e 新款u", "ab+bc+cd e 新款+款u"),
        ("NGRAM_V1(3)", "Crème ab", "cre+rem+eme ab"),
    ];
    for (parser, text, tokens) in cases {
        assert_eq!(cut(parser, text), tokens, "{parser}");
    }
}

#[test]
fn a_parser_has_one_name_of_each_kind() {
    for name in ["standard", "english", "multilingual", "ngram", "ngram(1)", "ngram(10)"] {
        let parser = Parser::from_name(name).unwrap();
        assert_eq!((parser.name(), Parser::from_name(&parser.versioned_name())), (name.to_owned(), Ok(parser)));
    }
    for name in ["ngram(0)", "ngram(11)", "ngram()", "english(2)", "STANDARD_V2", ""] {
        assert!(Parser::from_name(name).is_err(), "{name}");
    }
}

/// Stored indexes depend on these tokens. If a library's update changes a sum, keep the old
/// version of the library, or give the parser a new versioned name.
#[test]
fn a_versioned_name_always_means_the_same_tokens() {
    let characters: String = ('\0'..='\u{323ff}').flat_map(|c| [c, 'a', c, c, ' ']).collect();
    let endings = ["", "s", "ed", "ing", "ly", "ies", "ational", "fulness", "izer", "ement", "ogist", "ize", "al"];
    let stems = ["relat", "hope", "dy", "sky", "gener", "commun", "univers", "past", "add", "agree", "geol", "organ"];
    let english: String = stems.iter().flat_map(|stem| endings.map(|ending| format!("{stem}{ending} "))).collect();
    let unspaced: String = (0..60_000u32)
        .filter_map(|n| {
            char::from_u32([0x4e00 + n * n % 1999, 0x3041 + n % 83, 0xe01 + n * 7 % 46][n as usize / 20_000])
        })
        .collect();
    let texts = [("standard", &characters), ("ngram", &characters), ("english", &english), ("multilingual", &unspaced)];
    assert_eq!(
        texts.map(|(parser, text)| crc32fast::hash(cut(parser, text).as_bytes())),
        [1567413113, 3515537207, 1802667780, 3998065444]
    );
}
