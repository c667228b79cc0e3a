package redistest

import (
	"bufio"
	"context"
	"hash/crc32"
	"io"
	"net"
	"regexp"
	"strconv"
	"strings"

	"github.com/alicebob/miniredis/v2/proto"
)

// Gateway speaks Redis's protocol in front of real servers, as the proxies of hosted services do.
// It routes a script by its first key, takes SCAN through each server in turn, and sends all else to the first.
type Gateway struct {
	Addr    string
	servers []*Server
	rule    Rule
}

// Rule returns the raw reply to a command whose name is in lower case. It may call forward for the server's.
type Rule func(command []string, forward func() string) string

// HideInfo is the Rule of a proxy that has no INFO and no WAIT.
func HideInfo(command []string, forward func() string) string {
	if command[0] == "info" || command[0] == "wait" {
		return proto.Error("ERR unsupported command '" + command[0] + "'")
	}
	return forward()
}

// OtherInfo returns the Rule of a server that only speaks Redis's protocol. Its INFO lacks the
// fields whose names match a pattern, and has further lines.
func OtherInfo(lacks string, lines ...string) Rule {
	missing := regexp.MustCompile(`(?m)^(` + lacks + `):.*\n`)
	return func(command []string, forward func() string) string {
		reply := forward()
		text, err := proto.ReadString(reply)
		if command[0] != "info" || err != nil {
			return reply
		}
		return proto.String(missing.ReplaceAllString(text, "") + strings.Join(lines, "\r\n") + "\r\n")
	}
}

// RefuseCrossSlot is the Rule of a server that runs no script on several keys.
func RefuseCrossSlot(command []string, forward func() string) string {
	if isScript(command) && command[2] != "1" {
		return proto.Error("CROSSSLOT Keys in request don't hash to the same slot")
	}
	return forward()
}

func isScript(command []string) bool {
	return strings.HasPrefix(command[0], "eval") && len(command) > 3
}

// NewGateway starts a gateway.
func NewGateway(t T, rule Rule, servers ...*Server) *Gateway {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatalf("%v", err)
	}
	life, end := context.WithCancel(context.Background())
	t.Cleanup(func() {
		end()
		_ = listener.Close()
	})
	g := &Gateway{Addr: listener.Addr().String(), servers: servers, rule: rule}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go g.serve(life, client)
		}
	}()
	return g
}

// URL is the gateway's address for redis.Open.
func (g *Gateway) URL() string { return "redis://" + g.Addr }

func (g *Gateway) serve(life context.Context, client net.Conn) {
	ctx, end := context.WithCancel(life)
	defer end()
	context.AfterFunc(ctx, func() { _ = client.Close() })
	upstreams := make([]*upstream, len(g.servers))
	for requests := bufio.NewReader(client); ; {
		raw, err := proto.Read(requests)
		if err != nil {
			return
		}
		command, err := proto.ReadStrings(raw)
		if err != nil || len(command) == 0 {
			return
		}
		command[0] = strings.ToLower(command[0])
		exchange := func(shard int, request string) string {
			if upstreams[shard] == nil {
				upstreams[shard] = &upstream{addr: g.servers[shard].direct}
			}
			return upstreams[shard].exchange(ctx, request)
		}
		reply := g.rule(command, func() string {
			switch {
			case isScript(command):
				return exchange(int(crc32.ChecksumIEEE([]byte(command[3]))%uint32(len(g.servers))), raw)
			case command[0] == "scan" && len(command) > 1:
				return g.scan(command, exchange)
			}
			return exchange(0, raw)
		})
		if _, err := io.WriteString(client, reply); err != nil {
			return
		}
	}
}

// scan has a cursor that holds both a server's number and that server's own cursor.
func (g *Gateway) scan(command []string, exchange func(shard int, request string) string) string {
	cursor, _ := strconv.Atoi(command[1]) // it is 0, or one that scan has given
	shards := len(g.servers)
	shard := cursor % shards
	reply := exchange(shard, proto.Strings(append([]string{"scan", strconv.Itoa(cursor / shards)}, command[2:]...)...))
	parts, err := proto.ReadArray(reply)
	if err != nil {
		return reply
	}
	text, _ := proto.ReadString(parts[0]) // a server's reply is well formed
	if cursor, _ = strconv.Atoi(text); cursor == 0 {
		shard = (shard + 1) % shards
	}
	return proto.Array(proto.String(strconv.Itoa(cursor*shards+shard)), parts[1])
}

// upstream is a connection to a server, which is made anew without a word to the client.
type upstream struct {
	addr    string
	conn    net.Conn
	replies *bufio.Reader
}

func (u *upstream) exchange(ctx context.Context, request string) string {
	reply, err := u.try(ctx, request)
	if err != nil {
		u.conn = nil
		return proto.Error("upstream failure")
	}
	return reply
}

func (u *upstream) try(ctx context.Context, request string) (string, error) {
	if u.conn == nil {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", u.addr)
		if err != nil {
			return "", err
		}
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		u.conn, u.replies = conn, bufio.NewReader(conn)
	}
	if _, err := io.WriteString(u.conn, request); err != nil {
		return "", err
	}
	return proto.Read(u.replies)
}
