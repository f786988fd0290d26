//! A TCP proxy in front of each node. Nodes advertise their proxies, so all that passes between
//! them can be held or delayed. Clients connect to the nodes themselves.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

const FIRST_PORT: u16 = 7900;
const CHUNKS_IN_FLIGHT: usize = 256;

/// What is wrong with the network. Nodes are named by their places.
#[derive(Clone, Default, PartialEq)]
pub struct Weather {
    /// Connections that the first makes to the second carry nothing, either way.
    pub cut: HashSet<(usize, usize)>,
    /// Added in each direction, on every connection of the node.
    pub delays: Vec<(usize, Duration)>,
}

/// How many pieces of data were held by a cut, and how many were delayed.
#[derive(Default)]
pub struct Counters {
    pub held: AtomicU64,
    pub delayed: AtomicU64,
}

/// The proxies. They end with the run's runtime.
pub struct Network {
    pub addresses: Vec<String>,
    pub counters: Arc<Counters>,
    weather: watch::Sender<Weather>,
}

#[derive(Clone)]
struct Path {
    ends: (usize, usize),
    weather: watch::Receiver<Weather>,
    counters: Arc<Counters>,
}

impl Network {
    pub async fn start(host: Ipv4Addr, nodes: Vec<String>) -> Result<Self> {
        let mut network = Self { addresses: Vec::new(), counters: Arc::default(), weather: watch::Sender::default() };
        for (place, node) in nodes.into_iter().enumerate() {
            let listener = TcpListener::bind((host, FIRST_PORT + place as u16)).await?;
            network.addresses.push(listener.local_addr()?.to_string());
            let (weather, counters) = (network.weather.subscribe(), network.counters.clone());
            tokio::spawn(async move {
                while let Ok((caller, from)) = listener.accept().await {
                    // The preloaded library makes each node's connections come from an address that ends in its number.
                    let IpAddr::V4(from) = from.ip() else { continue };
                    let ends = (usize::from(from.octets()[3]).wrapping_sub(1), place);
                    tokio::spawn(
                        Path { ends, weather: weather.clone(), counters: counters.clone() }.carry(caller, node.clone()),
                    );
                }
            });
        }
        Ok(network)
    }

    pub fn set(&self, weather: Weather) {
        self.weather.send_if_modified(|current| std::mem::replace(current, weather.clone()) != weather);
    }
}

impl Path {
    async fn carry(self, caller: TcpStream, node: String) -> std::io::Result<()> {
        let node = TcpStream::connect(node).await?;
        [&caller, &node].into_iter().try_for_each(|stream| stream.set_nodelay(true))?;
        let ((from_caller, to_caller), (from_node, to_node)) = (caller.into_split(), node.into_split());
        tokio::select! {
            done = self.clone().pump(from_caller, to_node) => done,
            done = self.pump(from_node, to_caller) => done,
        }
    }

    /// Passes data on, in order. A closed connection is data too: a cut hides it.
    async fn pump(mut self, mut from: OwnedReadHalf, mut to: OwnedWriteHalf) -> std::io::Result<()> {
        let (sender, mut chunks) = mpsc::channel(CHUNKS_IN_FLIGHT);
        let read = async move {
            let mut buffer = vec![0; 16 << 10];
            loop {
                let length = from.read(&mut buffer).await.unwrap_or(0);
                if sender.send((Instant::now(), buffer[..length].to_vec())).await.is_err() || length == 0 {
                    return Ok(());
                }
            }
        };
        let write = async move {
            while let Some((read_at, chunk)) = chunks.recv().await {
                let (caller, node) = self.ends;
                let delay: Duration = self
                    .weather
                    .borrow()
                    .delays
                    .iter()
                    .filter(|(slow, _)| [caller, node].contains(slow))
                    .map(|(_, delay)| *delay)
                    .sum();
                if !delay.is_zero() {
                    self.counters.delayed.fetch_add(1, Ordering::Relaxed);
                    tokio::time::sleep_until(read_at + delay).await;
                }
                if self.weather.borrow().cut.contains(&self.ends) {
                    self.counters.held.fetch_add(1, Ordering::Relaxed);
                    drop(self.weather.wait_for(|weather| !weather.cut.contains(&self.ends)).await);
                }
                to.write_all(&chunk).await?;
            }
            Ok(())
        };
        tokio::try_join!(read, write).map(drop)
    }
}
