//! The control protocol's frames, in both directions. No socket is involved.

#![no_main]

use bytes::BytesMut;
use rxe_control::protocol::{self, Admission, Call, MAX_CALL_LEN, MAX_MESSAGE_LEN, Message};
use serde::Serialize;
use serde::de::DeserializeOwned;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(&greeting) = bytes.first_chunk() {
        assert_eq!(protocol::check_greeting(greeting).is_ok(), greeting == protocol::greeting());
    }
    // A fuzzer would seldom get a length right, so the bytes are also tried as one frame's body.
    let framed = [&(bytes.len() as u32).to_le_bytes(), bytes].concat();
    for stream in [bytes, &framed] {
        frames::<Call>(stream, MAX_CALL_LEN);
        let admissions = frames::<Admission>(stream, MAX_MESSAGE_LEN);
        let messages = frames::<Message>(stream, MAX_MESSAGE_LEN);
        let refusals = messages.into_iter().filter_map(|message| match message {
            Message::Reply(_, outcome) => outcome.err(),
            Message::Notice(_) | Message::Local(..) => None,
        });
        for refusal in refusals.chain(admissions.into_iter().filter_map(Result::err)) {
            assert!(!refusal.to_string().contains(char::is_control), "not escaped: {refusal:?}");
        }
    }
});

/// The frames before the first bad one. Each must survive being sent on, in two pieces.
fn frames<T: Serialize + DeserializeOwned + PartialEq>(stream: &[u8], limit: usize) -> Vec<T> {
    let mut input = BytesMut::from(stream);
    let values: Vec<T> = std::iter::from_fn(|| protocol::decode(&mut input, limit).ok()?).collect();
    for value in &values {
        let frame = protocol::encode(value);
        let (head, tail) = frame.split_at(frame.len() / 2);
        let mut input = BytesMut::from(head);
        assert!(matches!(protocol::decode::<T>(&mut input, usize::MAX), Ok(None)));
        input.extend_from_slice(tail);
        assert!(protocol::decode(&mut input, usize::MAX).unwrap().as_ref() == Some(value));
        assert!(input.is_empty());
    }
    values
}
