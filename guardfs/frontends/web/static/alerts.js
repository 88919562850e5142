// Rings and notifies when a question comes while the person is elsewhere. A browser allows both only after a click.

import { complainAt } from "./errors.js";

const bell = document.querySelector("#bell");
const isOn = () => localStorage.getItem("alerts") === "on";
let known = null;
let audio = null;
const notifications = new Map();

function ring() {
  audio ??= new AudioContext();
  audio.resume();
  const [tone, volume, now] = [audio.createOscillator(), audio.createGain(), audio.currentTime];
  tone.frequency.value = 880;
  volume.gain.setValueAtTime(0.2, now);
  volume.gain.exponentialRampToValueAtTime(0.001, now + 0.6);
  tone.connect(volume).connect(audio.destination);
  tone.start(now);
  tone.stop(now + 0.6);
}

function notify(card) {
  if (window.Notification?.permission !== "granted") return;
  // The tag makes one notification of those from several tabs.
  const notification = new Notification("guardfs", { body: card.querySelector("h2").textContent, tag: card.id });
  notification.onclick = () => {
    location.hash = "questions";
    focus();
  };
  notifications.set(card.id, notification);
}

export function alertTo(cards) {
  const fresh = known ? cards.filter((card) => !known.has(card.id)) : [];
  known = new Set(cards.map((card) => card.id));
  for (const [id, notification] of notifications) if (!known.has(id) && notifications.delete(id)) notification.close();
  if (!fresh.length || !isOn() || (!document.hidden && document.hasFocus())) return;
  ring();
  fresh.forEach(notify);
}

const showState = () => (bell.ariaPressed = isOn());

bell.addEventListener("click", async () => {
  localStorage.setItem("alerts", isOn() ? "off" : "on");
  showState();
  if (!isOn()) return;
  ring();
  if ((await window.Notification?.requestPermission()) !== "granted") complainAt(bell, document.body.dataset.noNotifications);
});
addEventListener("storage", showState);
showState();
