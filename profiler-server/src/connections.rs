//! Clients' connections: how many there may be, and how long each may keep the server waiting.

use std::{
    io::{self, IoSlice},
    net::SocketAddr,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::{
    extract::connect_info::Connected,
    serve::{IncomingStream, Listener},
};
use profiler_service::metrics::Counter;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, Sleep, sleep},
};

use crate::{
    memory::{Budget, Class},
    metrics::ClientMetrics,
    pace::Pace,
};

/// Longer than clients and load balancers keep an unused connection, so that it is they who close it.
const IDLE: Duration = Duration::from_mins(2);
/// hyper doubles a connection's buffer whenever a read fills it, and keeps it. One of 16 KiB is never filled.
const MAX_READ: usize = (16 << 10) - 1;
/// A larger head is read only while memory is plentiful. It allows for a handshake, and a record that ends in the body.
const SMALL_HEAD: usize = 32 << 10;
const FULL_PAUSE: Duration = Duration::from_millis(50);

/// Takes connections while there is room for them. The others wait in the kernel.
pub struct Acceptor {
    listener: TcpListener,
    places: Arc<Semaphore>,
    terms: Arc<Terms>,
}

struct Terms {
    patience: Duration,
    budget: Arc<Budget>,
    metrics: ClientMetrics,
}

impl Acceptor {
    pub fn new(
        listener: TcpListener,
        most: usize,
        patience: Duration,
        budget: Arc<Budget>,
        metrics: ClientMetrics,
    ) -> Self {
        let terms = Arc::new(Terms { patience, budget, metrics });
        Self { listener, places: Arc::new(Semaphore::new(most)), terms }
    }
}

impl Listener for Acceptor {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        let place = Arc::clone(&self.places).acquire_owned().await.expect("it is never closed");
        while !self.terms.budget.has_room(Class::Agent) {
            sleep(FULL_PAUSE).await;
        }
        let (stream, address) = Listener::accept(&mut self.listener).await;
        // Without it answers are only slower, so a failure is no reason to drop the connection.
        _ = stream.set_nodelay(true);
        self.terms.metrics.open.inc();
        let connection = Connection {
            stream,
            terms: Arc::clone(&self.terms),
            turns: Turns::default(),
            seen_turns: 0,
            head_bytes: Some(0),
            read_timer: Box::pin(sleep(self.terms.patience)),
            pace: Pace::new(self.terms.patience),
            write_timer: Box::pin(sleep(self.terms.patience)),
            _place: place,
        };
        (connection, address)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

/// Tells a connection whether the server works on any of its requests, however long that takes.
#[derive(Clone, Default)]
pub struct Turns(Arc<Requests>);

#[derive(Default)]
struct Requests {
    begun: AtomicU64,
    ended: AtomicU64,
    /// HTTP/2 sends pings and the like between requests, which are not the start of a head.
    are_multiplexed: AtomicBool,
}

/// Ends a request, also one that its client cancels.
struct Turn<'a>(&'a Requests);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.ended.fetch_add(1, Relaxed);
    }
}

impl Turns {
    pub async fn serve<T>(&self, is_multiplexed: bool, request: impl Future<Output = T>) -> T {
        self.0.are_multiplexed.store(is_multiplexed, Relaxed);
        self.0.begun.fetch_add(1, Relaxed);
        let _turn = Turn(&self.0);
        request.await
    }
}

impl Connected<IncomingStream<'_, Acceptor>> for Turns {
    fn connect_info(stream: IncomingStream<'_, Acceptor>) -> Self {
        stream.io().turns()
    }
}

/// A socket that fails once its client stalls. It lies below TLS, so a handshake counts as a part of the first head.
pub struct Connection {
    stream: TcpStream,
    terms: Arc<Terms>,
    turns: Turns,
    seen_turns: u64,
    /// What has come of the next request's head. An idle connection has none.
    head_bytes: Option<usize>,
    read_timer: Pin<Box<Sleep>>,
    /// That of the latest answer.
    pace: Pace,
    write_timer: Pin<Box<Sleep>>,
    _place: OwnedSemaphorePermit,
}

impl Connection {
    pub fn turns(&self) -> Turns {
        self.turns.clone()
    }

    /// The first byte, unless the client closes or stalls before it.
    pub async fn peek(&mut self) -> io::Result<Option<u8>> {
        let mut byte = [0];
        tokio::select! {
            count = self.stream.peek(&mut byte) => Ok((count? > 0).then_some(byte[0])),
            () = &mut self.read_timer => Err(self.give_up(&self.terms.metrics.stalled_heads)),
        }
    }

    /// Whether the server is working on a request. It starts the clocks anew when the turn has changed.
    fn is_served(&mut self) -> bool {
        let (ended, begun) = (self.turns.0.ended.load(Relaxed), self.turns.0.begun.load(Relaxed));
        let turns = begun + ended;
        if std::mem::replace(&mut self.seen_turns, turns) != turns {
            self.head_bytes = None;
            self.pace = Pace::new(self.terms.patience);
            self.rest();
        }
        begun > ended
    }

    fn rest(&mut self) {
        self.read_timer.as_mut().reset(Instant::now() + IDLE.max(self.terms.patience));
    }

    /// A reset frees what the kernel holds for the client too.
    fn give_up(&self, counter: &Counter) -> io::Error {
        counter.inc();
        _ = self.stream.set_zero_linger();
        io::ErrorKind::TimedOut.into()
    }

    fn note_head(&mut self, bytes: usize) -> io::Result<()> {
        if self.head_bytes.is_none() {
            self.read_timer.as_mut().reset(Instant::now() + self.terms.patience);
        }
        let before = self.head_bytes.unwrap_or(0);
        self.head_bytes = Some(before + bytes);
        let class = if before > SMALL_HEAD { Class::Query } else { Class::Agent };
        if before > 0 && !self.terms.budget.has_room(class) {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        Ok(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.terms.metrics.open.dec();
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let is_served = this.is_served();
        // Before the read, or a client that never pauses would have for ever.
        if !is_served && this.read_timer.as_mut().poll(context).is_ready() {
            return Poll::Ready(match this.head_bytes {
                Some(_) => Err(this.give_up(&this.terms.metrics.stalled_heads)),
                None => Err(io::ErrorKind::TimedOut.into()),
            });
        }
        let mut part = buffer.take(MAX_READ);
        ready!(Pin::new(&mut this.stream).poll_read(context, &mut part))?;
        let count = part.filled().len();
        // SAFETY: `part` is the start of the buffer's unfilled bytes, and has this many filled.
        unsafe { buffer.assume_init(count) };
        buffer.advance(count);
        let is_head = !is_served && count > 0 && !this.turns.0.are_multiplexed.load(Relaxed);
        Poll::Ready(if is_head { this.note_head(count) } else { Ok(()) })
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        this.is_served();
        let Poll::Ready(count) = Pin::new(&mut this.stream).poll_write_vectored(context, parts)?
        else {
            this.write_timer.as_mut().reset(this.pace.deadline());
            ready!(this.write_timer.as_mut().poll(context));
            return Poll::Ready(Err(this.give_up(&this.terms.metrics.stalled_readers)));
        };
        this.pace.advance(count);
        if this.head_bytes.is_none() {
            this.rest();
            // hyper does not read again after an answer unless something wakes it.
            _ = this.read_timer.as_mut().poll(context);
        }
        Poll::Ready(Ok(count))
    }

    /// Otherwise hyper would copy each answer.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.get_mut().stream).poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.get_mut().stream).poll_shutdown(context)
    }
}
