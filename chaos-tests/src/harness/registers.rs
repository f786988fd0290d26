//! Rows as registers: put, get, delete and conditional put, checked for linearizability by Porcupine.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use concord::Client;
use concord::api::{Mutation, Row, WriteOutcome};
use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};
use rand::prelude::*;

use super::history::{Called, Clients, Ending};

pub const TABLE: &str = "registers";
pub const CLIENTS: usize = 4;
pub const KEYS: i64 = 100_003;
/// The clients share this many registers at a time.
const REGISTERS: i64 = 3;
/// They move on to new ones after this many calls, which keeps each history quick to check.
const CALLS_PER_ROUND: i64 = 200;
const CHECK_TIME_MAX: Duration = Duration::from_secs(60);

/// A call with what it returned. An outer `None` is an unknown outcome. Values are never repeated.
#[derive(Clone, Debug)]
enum Call {
    Get(Option<i64>),
    Put(i64),
    Delete { existed: Option<bool> },
    PutIf { expected: Option<i64>, value: i64, applied: Option<bool> },
}

#[derive(Clone)]
struct Register;

impl Model for Register {
    type State = Option<i64>;
    type Op = Call;
    type Metadata = ();

    fn init() -> Option<i64> {
        None
    }

    fn step(&state: &Option<i64>, call: &Call) -> (bool, Option<i64>) {
        match *call {
            Call::Get(seen) => (seen == state, state),
            Call::Put(value) => (true, Some(value)),
            Call::Delete { existed } => (existed.is_none_or(|existed| existed == state.is_some()), None),
            Call::PutIf { expected, value, applied } => (
                applied.is_none_or(|applied| applied == (state == expected)),
                if state == expected { Some(value) } else { state },
            ),
        }
    }
}

#[derive(Default)]
pub struct Registers {
    calls: Cell<i64>,
    histories: RefCell<BTreeMap<i64, Vec<Operation<Register>>>>,
}

impl Registers {
    pub async fn drive(&self, clients: &Clients, mut random: StdRng) {
        // The version and value that this client last saw in each register.
        let mut seen: HashMap<i64, (u64, Option<i64>)> = HashMap::new();
        while clients.pace(30, &mut random).await {
            let value = self.calls.replace(self.calls.get() + 1);
            let key = (value / CALLS_PER_ROUND * REGISTERS + random.random_range(0..REGISTERS)) * 37_811 % KEYS;
            let (client, put) =
                (clients.any(&mut random), Mutation::put(Row::new().with("id", key).with("value", value)));
            let (version, expected) = seen.get(&key).copied().unwrap_or_default();
            let (name, mutation) = match random.random_range(0..10) {
                0..5 => {
                    seen.extend(self.get(clients, client, key).await.map(|found| (key, found)));
                    continue;
                }
                5..7 => ("put", put),
                7..9 => ("put-if", put.if_version(version)),
                _ => ("delete", Mutation::delete(key)),
            };
            let called = clients
                .call(
                    "registers",
                    format!("{name} {key} = {value}, after {expected:?}"),
                    client.mutate(TABLE, mutation),
                )
                .await;
            let was = |outcome| called.value.map(|result| result.outcome() == outcome);
            let call = match name {
                "put" => Call::Put(value),
                "put-if" => Call::PutIf { expected, value, applied: was(WriteOutcome::Written) },
                _ => Call::Delete { existed: was(WriteOutcome::Deleted) },
            };
            self.record(key, &called, call);
        }
    }

    async fn get(&self, clients: &Clients, client: &Client, key: i64) -> Option<(u64, Option<i64>)> {
        let read = async {
            let stored = client.get(TABLE, key).await?;
            Ok(stored
                .map_or((0, None), |stored| (stored.version, stored.row.and_then(|row| row.get("value")?.as_int()))))
        };
        let called = clients.call("registers", format!("get {key}"), read).await;
        self.record(key, &called, Call::Get(called.value?.1));
        called.value
    }

    fn record<T>(&self, key: i64, called: &Called<T>, op: Call) {
        // A call with an unknown outcome may take effect at any later time, or in effect never.
        let return_time = match called.ending {
            Ending::Failed => return,
            Ending::Unknown => i64::MAX,
            Ending::Ok => called.end.as_nanos() as i64,
        };
        let operation =
            Operation { client_id: None, call_time: called.start.as_nanos() as i64, return_time, op, metadata: None };
        self.histories.borrow_mut().entry(key).or_default().push(operation);
    }

    /// Reads every register once more, so that a lost write shows even if nothing read it. Returns whether all answered.
    pub async fn read_all(&self, clients: &Clients, client: &Client) -> bool {
        let (keys, mut answered): (Vec<i64>, _) = (self.histories.borrow().keys().copied().collect(), true);
        for key in keys {
            answered &= self.get(clients, client, key).await.is_some();
        }
        answered
    }

    pub fn check(&self, clients: &Clients) {
        for (key, history) in &*self.histories.borrow() {
            match check_operations_timeout(history, CHECK_TIME_MAX) {
                CheckResult::Ok => {}
                CheckResult::Illegal => clients.violation(format!("the history of register {key} is not linearizable")),
                CheckResult::Unknown => {
                    clients.violation(format!("the history of register {key} could not be checked in time"))
                }
            }
        }
    }
}
