package main

import (
	"bytes"
	"io"
	"net"
	"time"
)

// delay returns the address of a proxy that holds each of target's replies for d,
// as a long wire would: replies in flight do not wait for each other.
func (b *bench) delay(target string, d time.Duration) string {
	listener := b.listen()
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", target)
			b.Check(err)
			go func() {
				_, _ = io.Copy(server, client)
				_ = server.Close()
			}()
			go relayLate(client, server, d)
		}
	}()
	return listener.Addr().String()
}

func relayLate(client, server net.Conn, d time.Duration) {
	type chunk struct {
		data []byte
		due  time.Time
	}
	wire := make(chan chunk, 1024)
	go func() {
		defer close(wire)
		for buffer := make([]byte, 64<<10); ; {
			n, err := server.Read(buffer)
			if err != nil {
				return
			}
			wire <- chunk{bytes.Clone(buffer[:n]), time.Now().Add(d)}
		}
	}()
	for c := range wire {
		time.Sleep(time.Until(c.due))
		_, _ = client.Write(c.data) // if it has left, the server's side is closed too
	}
	_ = client.Close()
}

func (b *bench) listen() net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	b.Check(err)
	b.Cleanup(func() { _ = listener.Close() })
	return listener
}
