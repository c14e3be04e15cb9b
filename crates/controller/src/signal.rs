//! Lets a shared part, such as a cache, tell of its changes without knowing who listens.

use futures::channel::mpsc::{UnboundedReceiver, unbounded};
use parking_lot::RwLock;

type Observer<T> = Box<dyn Fn(&T) + Send + Sync>;

pub struct Signal<T>(RwLock<Vec<Observer<T>>>);

impl<T> Default for Signal<T> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<T: Clone + Send + 'static> Signal<T> {
    pub fn observe(&self, observer: impl Fn(&T) + Send + Sync + 'static) {
        self.0.write().push(Box::new(observer));
    }

    pub fn subscribe(&self) -> UnboundedReceiver<T> {
        let (sender, receiver) = unbounded();
        self.observe(move |message| drop(sender.unbounded_send(message.clone())));
        receiver
    }

    pub fn send(&self, message: &T) {
        self.0.read().iter().for_each(|observer| observer(message));
    }
}
