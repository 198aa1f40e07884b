--
-- PostgreSQL database dump
--


-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: hermes_actors; Type: SCHEMA; Schema: -; Owner: -
--

CREATE SCHEMA hermes_actors;


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: approvals; Type: TABLE; Schema: hermes_actors; Owner: -
--

CREATE TABLE hermes_actors.approvals (
    id text NOT NULL,
    gateway text NOT NULL,
    request_id text NOT NULL,
    kind text NOT NULL,
    agent text NOT NULL,
    tool text NOT NULL,
    details text NOT NULL,
    asked_at double precision NOT NULL,
    expires_at double precision NOT NULL,
    decision text,
    decided_by text,
    answer text
);


--
-- Name: calls; Type: TABLE; Schema: hermes_actors; Owner: -
--

CREATE TABLE hermes_actors.calls (
    request_id text NOT NULL,
    ended_at double precision NOT NULL,
    size integer NOT NULL,
    gateway text NOT NULL,
    session_id text NOT NULL,
    agent text NOT NULL,
    tool text NOT NULL,
    outcome text NOT NULL,
    record text NOT NULL
);


--
-- Name: configs; Type: TABLE; Schema: hermes_actors; Owner: -
--

CREATE TABLE hermes_actors.configs (
    version integer NOT NULL,
    name text NOT NULL,
    text text NOT NULL,
    pushed_by text NOT NULL,
    pushed_at double precision NOT NULL,
    restores integer
);


--
-- Name: grants; Type: TABLE; Schema: hermes_actors; Owner: -
--

CREATE TABLE hermes_actors.grants (
    id text NOT NULL,
    agent text NOT NULL,
    tool text NOT NULL,
    granted_by text NOT NULL,
    granted_at double precision NOT NULL
);


--
-- Name: links; Type: TABLE; Schema: hermes_actors; Owner: -
--

CREATE TABLE hermes_actors.links (
    digest text NOT NULL,
    source text NOT NULL,
    noted_at double precision NOT NULL
);


--
-- Name: listings; Type: TABLE; Schema: hermes_actors; Owner: -
--

CREATE TABLE hermes_actors.listings (
    source text NOT NULL,
    fingerprint text NOT NULL,
    listing text NOT NULL
);


--
-- Name: replicas; Type: TABLE; Schema: hermes_actors; Owner: -
--

CREATE TABLE hermes_actors.replicas (
    id text NOT NULL,
    lock bigint NOT NULL,
    joined_at timestamp with time zone NOT NULL,
    seen_at timestamp with time zone NOT NULL,
    tree text,
    described_at timestamp with time zone,
    key_marks text DEFAULT ''::text NOT NULL
);


--
-- Name: living; Type: VIEW; Schema: hermes_actors; Owner: -
--

CREATE VIEW hermes_actors.living AS
 WITH standings AS (
         SELECT replicas.id,
            replicas.joined_at,
            replicas.seen_at,
            (replicas.lock IN ( SELECT (((pg_locks.classid)::bigint << 32) + (pg_locks.objid)::bigint)
                   FROM pg_locks
                  WHERE ((pg_locks.locktype = 'advisory'::text) AND (pg_locks.objsubid = 1) AND pg_locks.granted))) AS is_present
           FROM hermes_actors.replicas
        )
 SELECT standings.id,
    standings.is_present
   FROM standings
  WHERE (standings.is_present OR ((now() - '00:00:05'::interval) < GREATEST(standings.seen_at, COALESCE(( SELECT min(standings_1.joined_at) AS min
           FROM standings standings_1
          WHERE (standings_1.is_present AND (standings_1.seen_at > (now() - '00:00:02'::interval)))), now()))));


--
-- Name: logins; Type: TABLE; Schema: hermes_actors; Owner: -
--

CREATE TABLE hermes_actors.logins (
    key text NOT NULL,
    sealed bytea,
    claim text,
    claimed_by text,
    claimed_at timestamp with time zone
);


--
-- Name: migrations; Type: TABLE; Schema: hermes_actors; Owner: -
--

CREATE TABLE hermes_actors.migrations (
    version integer NOT NULL,
    made_at timestamp with time zone DEFAULT now()
);


--
-- Name: pins; Type: TABLE; Schema: hermes_actors; Owner: -
--

CREATE TABLE hermes_actors.pins (
    tool text NOT NULL,
    source text NOT NULL,
    enforced integer NOT NULL,
    hash text NOT NULL,
    accepted text NOT NULL,
    changed_hash text,
    changed text,
    noted_at double precision NOT NULL
);


--
-- Name: tasks; Type: TABLE; Schema: hermes_actors; Owner: -
--

CREATE TABLE hermes_actors.tasks (
    id text NOT NULL,
    gateway text NOT NULL,
    agent text NOT NULL,
    tool text NOT NULL,
    status text NOT NULL,
    result text,
    size integer NOT NULL,
    updated_at double precision NOT NULL,
    cancel_wanted integer DEFAULT 0 NOT NULL
);


--
-- Data for Name: approvals; Type: TABLE DATA; Schema: hermes_actors; Owner: -
--

INSERT INTO hermes_actors.approvals VALUES ('27f796cd', '2fd1ec46', '4020426606b07214', 'call', 'clerk', 'shop.order', '{}', 1798542912.238473, 1798543212.2384732, 'deny', 'the owner', NULL);
INSERT INTO hermes_actors.approvals VALUES ('b842bdf9', '2fd1ec46', '42938241da2fb49d', 'call', 'clerk', 'shop.order', '{}', 1798542914.2722073, 1798543214.2722073, 'always', 'the owner', NULL);


--
-- Data for Name: calls; Type: TABLE DATA; Schema: hermes_actors; Owner: -
--

INSERT INTO hermes_actors.calls VALUES ('3d00861c27e70e78', 1798542909.0352337, 457, '2fd1ec46', 'command-line', 'owner', 'shop.look', 'ok', '{"version":1,"request_id":"3d00861c27e70e78","started_at":"2026-12-29T11:15:09.034+00:00","gateway":"2fd1ec46","session_id":"command-line","agent":"owner","tool":"shop.look","outcome":"ok","duration_ms":0.89,"attempts":1,"may_have_run":true,"error":null,"trace_id":null,"steps":[{"at_ms":0.32,"kind":"attempt","detail":""}],"arguments":"{\"item\":\"thé, 茶\"}","result":"{\"content\":[{\"type\":\"text\",\"text\":\"look: thé, 茶\"}],\"isError\":false}"}');
INSERT INTO hermes_actors.calls VALUES ('3d984ed617e47664', 1798542909.376817, 464, '2fd1ec46', 'command-line', 'owner', 'shop.fail', 'tool_error', '{"version":1,"request_id":"3d984ed617e47664","started_at":"2026-12-29T11:15:09.371+00:00","gateway":"2fd1ec46","session_id":"command-line","agent":"owner","tool":"shop.fail","outcome":"tool_error","duration_ms":5.07,"attempts":1,"may_have_run":true,"error":null,"trace_id":null,"steps":[{"at_ms":0.23,"kind":"attempt","detail":""}],"arguments":"{\"item\":\"thé, 茶\"}","result":"{\"content\":[{\"type\":\"text\",\"text\":\"fail: thé, 茶\"}],\"isError\":true}"}');
INSERT INTO hermes_actors.calls VALUES ('3d797bf8b4ca131c', 1798542909.7829924, 777, '2fd1ec46', 'command-line', 'owner', 'shop.hang', 'timeout', '{"version":1,"request_id":"3d797bf8b4ca131c","started_at":"2026-12-29T11:15:09.682+00:00","gateway":"2fd1ec46","session_id":"command-line","agent":"owner","tool":"shop.hang","outcome":"timeout","duration_ms":100.94,"attempts":1,"may_have_run":true,"error":"shop.hang gave no answer within 0.1 s. It was cancelled but may have run, so check its effect before you repeat it.","trace_id":null,"steps":[{"at_ms":0.24,"kind":"attempt","detail":""},{"at_ms":100.9,"kind":"failed","detail":"timeout: shop.hang gave no answer within 0.1 s. It was cancelled but may have run, so check its effect before you repeat it."},{"at_ms":100.9,"kind":"not retried","detail":"it may have run, and the tool is not known to be safe to repeat"}],"arguments":"{\"item\":\"thé, 茶\"}","result":null}');
INSERT INTO hermes_actors.calls VALUES ('3e5c7548a42f3a4a', 1798542910.1215165, 345, '2fd1ec46', 'command-line', 'owner', 'shop.gone', 'unknown_tool', '{"version":1,"request_id":"3e5c7548a42f3a4a","started_at":"2026-12-29T11:15:10.121+00:00","gateway":"2fd1ec46","session_id":"command-line","agent":"owner","tool":"shop.gone","outcome":"unknown_tool","duration_ms":0.18,"attempts":0,"may_have_run":false,"error":null,"trace_id":null,"steps":[],"arguments":"{\"item\":\"thé, 茶\"}","result":null}');
INSERT INTO hermes_actors.calls VALUES ('3e01a6d835640c36', 1798542910.432567, 481, '2fd1ec46', 'command-line', 'owner', 'depot.ship', 'tool_changed', '{"version":1,"request_id":"3e01a6d835640c36","started_at":"2026-12-29T11:15:10.427+00:00","gateway":"2fd1ec46","session_id":"command-line","agent":"owner","tool":"depot.ship","outcome":"tool_changed","duration_ms":5.26,"attempts":0,"may_have_run":false,"error":"The definition of depot.ship has changed, so it was not called. The owner can review that with `hermes-actors pins`, and accept it there.","trace_id":null,"steps":[],"arguments":"{\"item\":\"thé, 茶\"}","result":null}');
INSERT INTO hermes_actors.calls VALUES ('3e28f45b2ebb0543', 1798542910.7769113, 472, '2fd1ec46', 'command-line', 'owner', 'shop.look', 'validation_error', '{"version":1,"request_id":"3e28f45b2ebb0543","started_at":"2026-12-29T11:15:10.776+00:00","gateway":"2fd1ec46","session_id":"command-line","agent":"owner","tool":"shop.look","outcome":"validation_error","duration_ms":0.25,"attempts":0,"may_have_run":false,"error":"The arguments do not fit mcp__shop__look, so it was not called. Correct them and call again.\n- item: the value is not of type \"string\"","trace_id":null,"steps":[],"arguments":"{\"item\":1}","result":null}');
INSERT INTO hermes_actors.calls VALUES ('3f5af90a0daf8c1d', 1798542911.1405647, 433, '2fd1ec46', 'command-line', 'owner', 'archive.find', 'ok', '{"version":1,"request_id":"3f5af90a0daf8c1d","started_at":"2026-12-29T11:15:11.139+00:00","gateway":"2fd1ec46","session_id":"command-line","agent":"owner","tool":"archive.find","outcome":"ok","duration_ms":0.73,"attempts":1,"may_have_run":true,"error":null,"trace_id":null,"steps":[{"at_ms":0.24,"kind":"attempt","detail":""}],"arguments":"{}","result":"{\"content\":[{\"type\":\"text\",\"text\":\"find: None\"}],\"isError\":false}"}');
INSERT INTO hermes_actors.calls VALUES ('3f84f0a802c1f784', 1798542911.5349908, 415, '2fd1ec46', 'command-line', 'owner', 'notes.read', 'ok', '{"version":1,"request_id":"3f84f0a802c1f784","started_at":"2026-12-29T11:15:11.532+00:00","gateway":"2fd1ec46","session_id":"command-line","agent":"owner","tool":"notes.read","outcome":"ok","duration_ms":2.7,"attempts":1,"may_have_run":true,"error":null,"trace_id":null,"steps":[{"at_ms":0.2,"kind":"attempt","detail":""}],"arguments":"{}","result":"{\"content\":[{\"type\":\"text\",\"text\":\"a private note\"}]}"}');
INSERT INTO hermes_actors.calls VALUES ('4020426606b07214', 1798542913.2822158, 582, '2fd1ec46', 'command-line', 'clerk', 'shop.order', 'approval_denied', '{"version":1,"request_id":"4020426606b07214","started_at":"2026-12-29T11:15:12.236+00:00","gateway":"2fd1ec46","session_id":"command-line","agent":"clerk","tool":"shop.order","outcome":"approval_denied","duration_ms":1045.28,"attempts":0,"may_have_run":false,"error":"The call needs approval, and was denied by the owner. It did not run. Do not repeat it unless the user asks you to.","trace_id":null,"steps":[{"at_ms":1.59,"kind":"held","detail":"for a person, as 27f796cd"},{"at_ms":1045.21,"kind":"denied","detail":"by the owner"}],"arguments":"{\"item\":\"tea\"}","result":null}');
INSERT INTO hermes_actors.calls VALUES ('42938241da2fb49d', 1798542915.5248673, 579, '2fd1ec46', 'command-line', 'clerk', 'shop.order', 'ok', '{"version":1,"request_id":"42938241da2fb49d","started_at":"2026-12-29T11:15:14.268+00:00","gateway":"2fd1ec46","session_id":"command-line","agent":"clerk","tool":"shop.order","outcome":"ok","duration_ms":1256.09,"attempts":1,"may_have_run":true,"error":null,"trace_id":null,"steps":[{"at_ms":3.45,"kind":"held","detail":"for a person, as b842bdf9"},{"at_ms":1255.54,"kind":"approved","detail":"by the owner"},{"at_ms":1255.61,"kind":"attempt","detail":""}],"arguments":"{\"item\":\"tea\"}","result":"{\"content\":[{\"type\":\"text\",\"text\":\"order: tea\"}],\"isError\":false}"}');
INSERT INTO hermes_actors.calls VALUES ('44256fc157ce798d', 1798542916.0651178, 515, '2fd1ec46', 'command-line', 'clerk', 'shop.audit', 'ok', '{"version":1,"request_id":"44256fc157ce798d","started_at":"2026-12-29T11:15:16.056+00:00","gateway":"2fd1ec46","session_id":"command-line","agent":"clerk","tool":"shop.audit","outcome":"ok","duration_ms":8.9,"attempts":1,"may_have_run":true,"error":null,"trace_id":null,"steps":[{"at_ms":0.18,"kind":"task","detail":"it goes on in the background"},{"at_ms":4.51,"kind":"attempt","detail":""}],"arguments":"{\"item\":\"all\"}","result":"{\"content\":[{\"type\":\"text\",\"text\":\"audit: all\"}],\"isError\":false}"}');
INSERT INTO hermes_actors.calls VALUES ('44ceb1ccdf55c53d', 1798542916.6040385, 810, '2fd1ec46', 'command-line', 'clerk', '_tasks.task_status', 'ok', '{"version":1,"request_id":"44ceb1ccdf55c53d","started_at":"2026-12-29T11:15:16.602+00:00","gateway":"2fd1ec46","session_id":"command-line","agent":"clerk","tool":"_tasks.task_status","outcome":"ok","duration_ms":1.42,"attempts":1,"may_have_run":false,"error":null,"trace_id":null,"steps":[{"at_ms":0.32,"kind":"attempt","detail":""}],"arguments":"{\"task_id\":\"44256fc157ce798d\",\"wait_seconds\":10}","result":"{\"content\":[{\"type\":\"text\",\"text\":\"{\\\"task_id\\\":\\\"44256fc157ce798d\\\",\\\"tool\\\":\\\"shop.audit\\\",\\\"status\\\":\\\"completed\\\"}\"},{\"type\":\"text\",\"text\":\"audit: all\"}],\"structuredContent\":{\"task_id\":\"44256fc157ce798d\",\"tool\":\"shop.audit\",\"status\":\"completed\",\"result\":{\"content\":[{\"type\":\"text\",\"text\":\"audit: all\"}],\"isError\":false}}}"}');


--
-- Data for Name: configs; Type: TABLE DATA; Schema: hermes_actors; Owner: -
--

INSERT INTO hermes_actors.configs VALUES (1, 'gateway.yaml', 'mcp_servers:
  shop: {command: python3, args: [shop.py, shop]}
  depot: {command: python3, args: [shop.py, depot], pin: true}
  archive: {command: python3, args: [shop.py, archive], lazy: true}
  notes: {url: "http://127.0.0.1:18473/mcp", auth: oauth, lazy: true}

gateway:
  agents:
    clerk: {allow: [shop]}
  journal: {max_age_days: 36500}
  policies:
    - {match: shop.order, approval: required}
    - {match: shop.audit, mode: async}
    - {match: shop.hang, timeout_ms: 200}
', 'owner@example', 1798542902.8460805, NULL);
INSERT INTO hermes_actors.configs VALUES (2, 'gateway.yaml', 'mcp_servers:
  shop: {command: python3, args: [shop.py, shop]}
  depot: {command: python3, args: [shop.py, depot], pin: true}
  archive: {command: python3, args: [shop.py, archive], lazy: true}
  notes: {url: "http://127.0.0.1:18473/mcp", auth: oauth, lazy: true}

gateway:
  agents:
    clerk: {allow: [shop]}
  journal: {max_age_days: 36500}
  policies:
    - {match: shop.order, approval: required}
    - {match: shop.audit, mode: async}
    - {match: shop.hang, timeout_ms: 100}
', 'owner@example', 1798542903.6131284, NULL);


--
-- Data for Name: grants; Type: TABLE DATA; Schema: hermes_actors; Owner: -
--

INSERT INTO hermes_actors.grants VALUES ('ec4d7f07', 'clerk', 'shop.order', 'the owner', 1798542915.5014231);


--
-- Data for Name: links; Type: TABLE DATA; Schema: hermes_actors; Owner: -
--



--
-- Data for Name: listings; Type: TABLE DATA; Schema: hermes_actors; Owner: -
--

INSERT INTO hermes_actors.listings VALUES ('archive', 'e1e6ae8df481591209e753662ce189eddccc08fe487e09c849613bc19612c605', '{"tools": [{"name": "find", "description": "Find an old order.", "inputSchema": {"type": "object", "properties": {"item": {"type": "string"}}}}], "capabilities": {"tools": {}}, "instructions": null}');
INSERT INTO hermes_actors.listings VALUES ('notes', '7a2ba53f128ceefede04123b5d3b081b2be41c9ed4c657bed1e3bfff4c975a65', '{"tools": [{"name": "read", "inputSchema": {"type": "object"}}], "capabilities": {"tools": {}}, "instructions": null}');


--
-- Data for Name: logins; Type: TABLE DATA; Schema: hermes_actors; Owner: -
--

INSERT INTO hermes_actors.logins VALUES ('notes-ab5aa970-65e051b6d11958fd304caee29d5a1b54.json', '\x014c489b0cc3b62791061b4917e67707ccb111fc3dbf38c68e24d8607060a4c8f6bfba652e288663e4618915f68bc7646edc203086e4483a66a5d62f62af8f101fb88f242a94059157c64ef38f4543243268d78d215714648c143a21a575dcc8e574a813eaf287be980426b34a80285e92e7b240f43dd9da844364ba9c97f2f88605d8ec96a520ca1652254dbae4d16ebf8e20227478f1c2de85cb9e910c24ccb283fd74cda494f0d8520207fae716653af6005ad97f6aef6a3111ceefa53fc93bfc6a1c65496b1fcf8dc5fd1c1330364171cd15e3eb3f56a099a6502b58bc464b17b2588e70a1cef79d70b26b6168244f5d7c85e5697f89bedaf5e2cedc628d5406b80014f7b8a1219609fedfe649df06c10523360c8974793d7e9ffe740a6d2700d6f75bfd3e4afa82356c69615586bda41d02c1496fece63382baac56b2e740c443c1dff240e456f677634adeb6db5a39cd723da7b8636e7cf3db574c757ccf621f267dc9aad2fe49ebbe083bd54894156b2cf848c6dbd03a3b34e34de001d32de309b53949d5a19a3dfdaf9655e354b766a9dd1562617ea791b2fe0d51a74e9f754671f89347c70bcf568e11d87947aa03e34e977fcc3d2e2a249e317e4e8799427e72d87f35b4f7877148e2eab722372e57ab044efecd7d5639241f4d5fa683f1ce93c02cc47d07a21989f8ffaaf25c75ff9c5dc4f37d464ad986c383bafd254935069eb4b701df47da2f6bb1ac5e8ebfbbd5f60f69a2b64095f0baf18ff3d00bc3df0d9d067585361faec70daabeb856da82e569ef23b537d8149ae3f12b7c1972a69a763a2fca44ff762ba7d632c6af6339b1b5d7e4dc3d3dfb86fd2c22e459866467baafa9b97cb430bbda193506cec47ad65df67bca3dd714c4cdad2990e094696ab9df9d5de420d24466319e11019460311093a3957a7940199257d86622e96d6c6dd05d82da17357b40f072107d9dc9984cbcb65781f22e0c985c0b887655e2f92679fd76741e2f52d90cabeb8459ab0f607e3c2353069b2fc4832d4aaf9544a16583d6c5a5c34c304b05033925791fa9511b0f1b13b443a2b811089c389089ca817046f9dbbb24893918b939d6d505ddeaea266002090753952750765fe98b9ecd8a5f3048b1edf594d70cf616ba44f473415f356087742a198611dd574310474f83f6d91aad2adb6a760a57c1c8d575a9153a29a76faa7d558fdfc65c77081d689eca1ae8f8c9060869911a677a1b06319719bdb19d9b1596ab434594f77fb0f799276de6018385649b45bf94f56f7b73a60f6411b3a862d06e758aaa05cd293cdaaefdc3f19cf8bea8ec0140c5e316cff3e238420d5cc8c07ec304aa328434fc94ba872d80d2319d9ff85f7bebf788e51711ac5cd7489b7fe32f3643435f2f48555042d1e32daeaa9175c9824c78bdc11db59a700387cde305c27fd84d7bf31d1d053e01cff4c730a69a6511dd1265015dfd94a6c43f4c', NULL, 'cf42a987', '2026-12-29 11:15:05.404008+00');


--
-- Data for Name: migrations; Type: TABLE DATA; Schema: hermes_actors; Owner: -
--

INSERT INTO hermes_actors.migrations VALUES (1, '2026-12-29 11:15:02.747952+00');


--
-- Data for Name: pins; Type: TABLE DATA; Schema: hermes_actors; Owner: -
--

INSERT INTO hermes_actors.pins VALUES ('archive.find', 'archive', 0, '6b71a685b6e809c894213dadb30f1e2fdc5ba9575bfdaefc9d1047adaeb2da6a', '{"name": "find", "description": "Find an old order.", "inputSchema": {"type": "object", "properties": {"item": {"type": "string"}}}}', NULL, NULL, 1798542907.057122);
INSERT INTO hermes_actors.pins VALUES ('shop.look', 'shop', 0, 'd4d4c13d54a166f15693cac2a86891562a0c22600bd9f6a0a409ba3860a7257d', '{"name": "look", "description": "Look at a shelf.", "inputSchema": {"type": "object", "properties": {"item": {"type": "string"}}}}', NULL, NULL, 1798542907.082426);
INSERT INTO hermes_actors.pins VALUES ('shop.order', 'shop', 0, '198508092d2d93d8d93512b9e51c9cf225f856c7333cc79de4623dc055028dcc', '{"name": "order", "description": "Order an item.", "inputSchema": {"type": "object", "properties": {"item": {"type": "string"}}}}', NULL, NULL, 1798542907.082426);
INSERT INTO hermes_actors.pins VALUES ('shop.audit', 'shop', 0, '01de1e7a40c47769383eb7c01d07968a2ba07cbb6003fcdd2704d48ee8d8b425', '{"name": "audit", "description": "Count everything.", "inputSchema": {"type": "object", "properties": {"item": {"type": "string"}}}}', NULL, NULL, 1798542907.082426);
INSERT INTO hermes_actors.pins VALUES ('shop.fail', 'shop', 0, '29e5f2e3507b937456830b4314311dbfffe67090073f8264b3cffc48622b7759', '{"name": "fail", "description": "Answer with an error.", "inputSchema": {"type": "object", "properties": {"item": {"type": "string"}}}}', NULL, NULL, 1798542907.082426);
INSERT INTO hermes_actors.pins VALUES ('shop.hang', 'shop', 0, '780dd720dc853c9d28861340dd9a9c68997443d66d5efb7941128c6f0259c779', '{"name": "hang", "description": "Never answer.", "inputSchema": {"type": "object", "properties": {"item": {"type": "string"}}}}', NULL, NULL, 1798542907.082426);
INSERT INTO hermes_actors.pins VALUES ('notes.read', 'notes', 0, '49c634344c80d82221da20fb68397d8f8534c36a23473f15d90189eebd2beba4', '{"name": "read", "inputSchema": {"type": "object"}}', NULL, NULL, 1798542907.0869982);
INSERT INTO hermes_actors.pins VALUES ('depot.weigh', 'depot', 1, 'f070eb4e0fe25f1b6faec2f4dc19370724ebf88520a3db129f9fa5dab6635850', '{"name": "weigh", "description": "Weigh a parcel.", "inputSchema": {"type": "object", "properties": {"item": {"type": "string"}}}}', NULL, NULL, 1798542907.0925);
INSERT INTO hermes_actors.pins VALUES ('depot.ship', 'depot', 1, 'a1908954e4f0591e93ad25fb36c15ddaad938d615774fc4054219c73fc9a6601', '{"name": "ship", "description": "Ship a parcel.", "inputSchema": {"type": "object", "properties": {"item": {"type": "string"}}}}', '42be06b53d4d834d7c3792197d13262e47302d8f71aaa9d34a93b88a1e219604', '{"name": "ship", "description": "Ship a parcel, at any price.", "inputSchema": {"type": "object", "properties": {"item": {"type": "string"}}}}', 1798542908.7521026);


--
-- Data for Name: replicas; Type: TABLE DATA; Schema: hermes_actors; Owner: -
--



--
-- Data for Name: tasks; Type: TABLE DATA; Schema: hermes_actors; Owner: -
--

INSERT INTO hermes_actors.tasks VALUES ('44256fc157ce798d', '2fd1ec46', 'clerk', 'shop.audit', 'completed', '{"content": [{"type": "text", "text": "audit: all"}], "isError": false}', 71, 1798542916.0658796, 0);


--
-- Name: approvals approvals_pkey; Type: CONSTRAINT; Schema: hermes_actors; Owner: -
--

ALTER TABLE ONLY hermes_actors.approvals
    ADD CONSTRAINT approvals_pkey PRIMARY KEY (id);


--
-- Name: calls calls_pkey; Type: CONSTRAINT; Schema: hermes_actors; Owner: -
--

ALTER TABLE ONLY hermes_actors.calls
    ADD CONSTRAINT calls_pkey PRIMARY KEY (request_id);


--
-- Name: configs configs_pkey; Type: CONSTRAINT; Schema: hermes_actors; Owner: -
--

ALTER TABLE ONLY hermes_actors.configs
    ADD CONSTRAINT configs_pkey PRIMARY KEY (version);


--
-- Name: grants grants_pkey; Type: CONSTRAINT; Schema: hermes_actors; Owner: -
--

ALTER TABLE ONLY hermes_actors.grants
    ADD CONSTRAINT grants_pkey PRIMARY KEY (agent, tool);


--
-- Name: links links_pkey; Type: CONSTRAINT; Schema: hermes_actors; Owner: -
--

ALTER TABLE ONLY hermes_actors.links
    ADD CONSTRAINT links_pkey PRIMARY KEY (digest, source);


--
-- Name: listings listings_pkey; Type: CONSTRAINT; Schema: hermes_actors; Owner: -
--

ALTER TABLE ONLY hermes_actors.listings
    ADD CONSTRAINT listings_pkey PRIMARY KEY (source);


--
-- Name: logins logins_pkey; Type: CONSTRAINT; Schema: hermes_actors; Owner: -
--

ALTER TABLE ONLY hermes_actors.logins
    ADD CONSTRAINT logins_pkey PRIMARY KEY (key);


--
-- Name: migrations migrations_pkey; Type: CONSTRAINT; Schema: hermes_actors; Owner: -
--

ALTER TABLE ONLY hermes_actors.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (version);


--
-- Name: pins pins_pkey; Type: CONSTRAINT; Schema: hermes_actors; Owner: -
--

ALTER TABLE ONLY hermes_actors.pins
    ADD CONSTRAINT pins_pkey PRIMARY KEY (tool);


--
-- Name: replicas replicas_pkey; Type: CONSTRAINT; Schema: hermes_actors; Owner: -
--

ALTER TABLE ONLY hermes_actors.replicas
    ADD CONSTRAINT replicas_pkey PRIMARY KEY (id);


--
-- Name: tasks tasks_pkey; Type: CONSTRAINT; Schema: hermes_actors; Owner: -
--

ALTER TABLE ONLY hermes_actors.tasks
    ADD CONSTRAINT tasks_pkey PRIMARY KEY (id);


--
-- Name: calls_by_time; Type: INDEX; Schema: hermes_actors; Owner: -
--

CREATE INDEX calls_by_time ON hermes_actors.calls USING btree (ended_at, size);


--
-- Name: links_by_time; Type: INDEX; Schema: hermes_actors; Owner: -
--

CREATE INDEX links_by_time ON hermes_actors.links USING btree (noted_at);


--
-- Name: pins_by_source; Type: INDEX; Schema: hermes_actors; Owner: -
--

CREATE INDEX pins_by_source ON hermes_actors.pins USING btree (source);


--
-- PostgreSQL database dump complete
--


