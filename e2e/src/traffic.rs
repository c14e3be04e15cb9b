//! Clients and backends. A backend answers every request with its own name, over TCP and UDP.

use std::{
    collections::BTreeSet,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, UdpSocket},
    task::{JoinHandle, JoinSet},
    time::{sleep, timeout},
};

use crate::eventually;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// The body of a successful answer to `GET path`.
pub async fn get(address: SocketAddr, path: &str) -> Result<String> {
    let exchange = async {
        let mut stream = TcpStream::connect(address).await?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes()).await?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await?;
        let (head, body) = reply.split_once("\r\n\r\n").context("the connection closed with no answer")?;
        ensure!(head.split(' ').nth(1) == Some("200"), "the answer is {head}");
        Ok(body.trim().to_owned())
    };
    timeout(REQUEST_TIMEOUT, exchange).await?.with_context(|| format!("GET {address}{path}"))
}

/// The answer to one datagram.
pub async fn ping(address: SocketAddr) -> Result<String> {
    let socket = UdpSocket::bind("127.0.0.1:0").await?;
    socket.connect(address).await?;
    socket.send(b"ping").await?;
    let mut reply = [0; 256];
    let length = timeout(REQUEST_TIMEOUT, socket.recv(&mut reply)).await??;
    Ok(String::from_utf8(reply[..length].to_vec())?)
}

/// Waits until a run of requests is answered by all of `backends`, and by no other.
pub async fn until_answered_by(address: SocketAddr, backends: &[&str]) -> Result<()> {
    let expected: BTreeSet<_> = backends.iter().map(|&name| name.to_owned()).collect();
    eventually(&format!("{address} leads to {backends:?}"), async || {
        let mut answers = BTreeSet::new();
        for _ in 0..backends.len() * 8 {
            answers.insert(get(address, "/").await?);
        }
        ensure!(answers == expected, "it leads to {answers:?}");
        Ok(())
    })
    .await
}

/// Answers at one address until it is dropped.
pub struct Backend(#[expect(dead_code, reason = "dropping it ends the tasks")] JoinSet<()>);

impl Backend {
    pub async fn start(address: SocketAddr, name: &str) -> Result<Self> {
        let (tcp, udp) = (TcpListener::bind(address).await?, UdpSocket::bind(address).await?);
        let page = format!("HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n{name}\n", name.len() + 1);
        let (name, mut tasks) = (name.to_owned(), JoinSet::new());
        tasks.spawn(async move {
            while let Ok((mut stream, _)) = tcp.accept().await {
                let page = page.clone();
                tokio::spawn(async move {
                    if stream.read(&mut [0; 1024]).await.is_ok_and(|length| length > 0) {
                        let _ = stream.write_all(page.as_bytes()).await;
                    }
                });
            }
        });
        tasks.spawn(async move {
            while let Ok((_, client)) = udp.recv_from(&mut [0; 1024]).await {
                let _ = udp.send_to(name.as_bytes(), client).await;
            }
        });
        Ok(Self(tasks))
    }
}

/// Constant requests to some addresses in turn.
pub struct Load {
    stop: Arc<AtomicBool>,
    sent: Arc<AtomicUsize>,
    task: JoinHandle<Vec<String>>,
}

impl Load {
    /// A load that a failed test never stops ends by itself.
    const MOST_REQUESTS: usize = 100_000;

    pub fn start(addresses: Vec<SocketAddr>) -> Self {
        Self::send_to(addresses.into_iter().cycle())
    }

    /// Each request goes to the next of these.
    pub fn send_to(addresses: impl Iterator<Item = SocketAddr> + Send + 'static) -> Self {
        let (stop, sent) = (Arc::<AtomicBool>::default(), Arc::<AtomicUsize>::default());
        let (stopped, count) = (stop.clone(), sent.clone());
        let task = tokio::spawn(async move {
            let mut failures = Vec::new();
            let turns = addresses.take(Self::MOST_REQUESTS);
            for address in turns.take_while(|_| !stopped.load(Ordering::Relaxed)) {
                failures.extend(get(address, "/").await.err().map(|error| format!("{error:#}")));
                count.fetch_add(1, Ordering::Relaxed);
                sleep(Duration::from_millis(5)).await;
            }
            failures
        });
        Self { stop, sent, task }
    }

    /// Goes on to at least this many requests, and returns how many there were. Any failure is an error.
    pub async fn finish_without_failure(self, at_least: usize) -> Result<usize> {
        let sent = || self.sent.load(Ordering::Relaxed);
        while sent() < at_least && !self.task.is_finished() {
            sleep(Duration::from_millis(20)).await;
        }
        self.stop.store(true, Ordering::Relaxed);
        let failures = self.task.await?;
        let sent = self.sent.load(Ordering::Relaxed);
        ensure!(failures.is_empty(), "{} of {sent} requests failed, first: {}", failures.len(), failures[0]);
        ensure!(
            (at_least..Self::MOST_REQUESTS).contains(&sent),
            "the load ended by itself after {sent} requests"
        );
        Ok(sent)
    }
}
