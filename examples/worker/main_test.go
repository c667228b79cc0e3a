package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/testing/redistest"
)

func Example() {
	if err := run(context.Background(), "", os.Stdout); err != nil {
		fmt.Println(err)
	}
	// Output:
	// Redis is embedded; set REDIS_URL to use a real one.
	// The first consumer dies before it acknowledges anything:
	//   1001: sent as email 1
	//   1002: sent as email 2
	//   1001: sent as email 1
	//   1003: left for redelivery: connection refused
	//   1004: left for redelivery: timeout
	//   1005: given up: no such address
	// A second one takes over its messages:
	//   1001: sent as email 1
	//   1002: sent as email 2
	//   1001: sent as email 1
	//   1003: sent as email 4
	//   1004: left to an operator: the outcome of an earlier run is unknown: timeout
	//   1005: given up: no such address
	// Emails sent for each invoice: map[1001:1 1002:1 1003:1 1004:1]
}

func TestOnARealRedis(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), redistest.Start(t).URL(), &out))
	assert.Contains(t, out.String(), "map[1001:1 1002:1 1003:1 1004:1]")
}
