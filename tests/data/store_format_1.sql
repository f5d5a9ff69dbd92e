BEGIN TRANSACTION;
CREATE TABLE agentguard_entries (
    key TEXT PRIMARY KEY, value TEXT NOT NULL, until REAL NOT NULL);
INSERT INTO "agentguard_entries" VALUES('once:46ad69c8bbe4c88f545c37db1c080bc4','done:{"nonce": "3a6c0b402c184487", "tool": "once", "arguments": {"n": 1}, "session_id": "\u4f1a\u8bdd", "principal": {"id": "u1", "tenant": "north", "scopes": []}, "started": 1800000000.0, "lease": 1800000010.0, "until": 1802592000.0, "result": {"data": 1, "exact": false, "plain": true}}',1802592000.0);
INSERT INTO "agentguard_entries" VALUES('once:c3ca1c6fbb8f9637fffa9fb97471fb5d','unknown:{"nonce": "9659bf96aac0d058", "tool": "lost", "arguments": {"n": 1}, "session_id": "\u4f1a\u8bdd", "principal": {"id": "u1", "tenant": "north", "scopes": []}, "started": 1800000000.0, "lease": 1800000010.0, "until": 1802592000.0}',1802592000.0);
INSERT INTO "agentguard_entries" VALUES('budget:77ef8b827685e50cc8e6b88202be1eb4','[[1800086400.0, 1000000]]',1800086400.0);
INSERT INTO "agentguard_entries" VALUES('breaker:61093bafe2cf484f6ea7aaa9a13e8b21','[[1800090000.0, 1]]',1800090000.0);
INSERT INTO "agentguard_entries" VALUES('breaker:61093bafe2cf484f6ea7aaa9a13e8b21:paused','1800000060.0',1800000060.0);
INSERT INTO "agentguard_entries" VALUES('untrusted:8580baf32b1991c187167494f85a5abd','1',1802592000.0);
INSERT INTO "agentguard_entries" VALUES('called:d097b80cde7956fd5094bde421f63347','1',1802592000.0);
INSERT INTO "agentguard_entries" VALUES('approval:86706e735367907c4f693fab18796fcd','approved:{"id": "86706e735367907c4f693fab18796fcd-f6a8e82a", "tool": "risky", "arguments": {"n": 1}, "session_id": "\u4f1a\u8bdd", "principal": {"id": "u1", "tenant": "north", "scopes": []}, "expires_at": 1800086400.0, "reason": "critical", "covers": 1, "by": "ops"}',1800086400.0);
CREATE TABLE agentguard_format (version INTEGER NOT NULL);
INSERT INTO "agentguard_format" VALUES(1);
CREATE INDEX agentguard_expiry ON agentguard_entries (until);
COMMIT;
