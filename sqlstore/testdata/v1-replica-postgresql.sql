-- a row that a store has locked, to wait for synchronous replicas
INSERT INTO ginonce_records VALUES ('\x7265706c696361', 517, 3, '\x', NULL, 0, 0, 0, '\x');
