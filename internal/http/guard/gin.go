package guard

import (
	"fmt"
	"net/http"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/gin-gonic/gin"
)

// Gin has no hook for the end of a request, and no way to go on with a chain on another
// context. This file has all that the guards know of its internals in order to do both.

// checkGin refuses a version of Gin that lacks them.
func checkGin() error {
	for name, want := range map[string]reflect.Kind{"handlers": reflect.Slice, "index": reflect.Int8, "writermem": reflect.Struct} {
		if field, ok := reflect.TypeFor[gin.Context]().FieldByName(name); !ok || field.Type.Kind() != want {
			return fmt.Errorf("gin %s is not supported, because its Context lacks the field %s; upgrade ginonce", gin.Version, name)
		}
	}
	return nil
}

// fieldOf returns an unexported field of c that can be set, or the zero Value.
func fieldOf(c *gin.Context, name string) reflect.Value {
	field := reflect.ValueOf(c).Elem().FieldByName(name)
	if !field.IsValid() {
		return field
	}
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
}

// moveChain returns a copy of c on which Next runs the rest of the chain. On c it then runs nothing.
func moveChain(c *gin.Context) *gin.Context {
	own := c.Copy()
	own.Errors, own.Accepted = slices.Clone(c.Errors), c.Accepted
	for _, name := range []string{"handlers", "index", "sameSite", "params", "skippedNodes"} {
		if field := fieldOf(own, name); field.IsValid() {
			field.Set(fieldOf(c, name))
		}
	}
	fieldOf(c, "index").SetInt(int64(fieldOf(c, "handlers").Len() - 1))
	return own
}

// serverWriter returns where Gin keeps the server's own writer, beneath those of all middleware.
func serverWriter(c *gin.Context) *http.ResponseWriter {
	writer, _ := reflect.TypeAssert[*http.ResponseWriter](fieldOf(c, "writermem").FieldByName("ResponseWriter").Addr())
	return writer
}

// headerCause is why Gin gives the server a status.
type headerCause int

const (
	onRequest headerCause = iota // middleware has called WriteHeaderNow or Flush
	beforeWrite
	chainEnded
)

// whyHeader must be called by the server's writer, from WriteHeader.
func whyHeader() headerCause {
	var pcs [2]uintptr
	runtime.Callers(4, pcs[:]) // past itself, this, WriteHeader and WriteHeaderNow
	frame, _ := runtime.CallersFrames(pcs[:]).Next()
	switch _, name, _ := strings.Cut(frame.Function, "gin-gonic/gin."); name {
	case "(*responseWriter).Write", "(*responseWriter).WriteString":
		return beforeWrite
	case "(*Engine).handleHTTPRequest":
		return chainEnded
	}
	return onRequest
}

var enginePC atomic.Uintptr

// onEngineGoroutine reports whether the caller runs on the goroutine on which Gin serves a request.
func onEngineGoroutine() bool {
	var stack [128]uintptr
	pcs := stack[:runtime.Callers(2, stack[:])]
	if len(pcs) == len(stack) || slices.Contains(pcs, enginePC.Load()) {
		return true
	}
	for _, pc := range pcs {
		if strings.HasSuffix(runtime.FuncForPC(pc-1).Name(), "gin-gonic/gin.(*Engine).ServeHTTP") {
			enginePC.Store(pc)
			return true
		}
	}
	return false
}
