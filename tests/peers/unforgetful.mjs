// A store for oidc-provider, whose own forgets all but the latest thousand things.

export class Unforgetful {
  items = new Map();
  upsert = async (id, item) => void this.items.set(id, item);
  find = async (id) => this.items.get(id);
  findByUid = async (uid) => [...this.items.values()].find((item) => item.uid === uid);
  consume = async (id) => void (this.items.get(id).consumed = Math.floor(Date.now() / 1000));
  destroy = async (id) => void this.items.delete(id);
  revokeByGrantId = async (id) => this.items.forEach((it, key) => it.grantId === id && this.items.delete(key));
}
