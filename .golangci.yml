version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - forbidigo
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    depguard: # the layers of docs/architecture.md; the compiler refuses the imports that would close a cycle
      rules:
        machine:
          list-mode: strict
          files: ["${base-path}/internal/machine/*.go", "!$test"]
          allow: [cmp, errors, fmt, maps, slices, strings, time, github.com/ginonce/ginonce/internal/record$, github.com/ginonce/ginonce/internal/history]
        below-users:
          files:
            - "${base-path}/internal/{operator,redis,sql,worker,runner,inbox,record,history,lease,wait,pending,locking,seal,report}/**"
            - "${base-path}/event/**"
            - "!$test"
          deny:
            - {pkg: github.com/ginonce/ginonce/console}
            - {pkg: github.com/ginonce/ginonce/middleware}
            - {pkg: github.com/ginonce/ginonce/component}
            - {pkg: github.com/ginonce/ginonce/internal/http}
            - {pkg: github.com/ginonce/ginonce/redis}
            - {pkg: github.com/ginonce/ginonce/sqlstore}
            - {pkg: github.com/ginonce/ginonce/tracing}
            - {pkg: github.com/ginonce/ginonce/client}
            - {pkg: github.com/ginonce/ginonce/internal/operator}
        below-back-ends:
          files: ["${base-path}/internal/{worker,runner,inbox,record,history,lease,wait,pending,locking,seal,report}/**", "!$test"]
          deny:
            - {pkg: github.com/ginonce/ginonce/internal/redis}
            - {pkg: github.com/ginonce/ginonce/internal/sql}
        below-record:
          files: ["${base-path}/internal/{history,lease,wait,pending,locking,seal,report}/**", "!$test"]
          deny:
            - {pkg: github.com/ginonce/ginonce/internal/record}
            - {pkg: github.com/ginonce/ginonce/internal/machine}
            - {pkg: github.com/ginonce/ginonce/internal/runner}
        lowest:
          files: ["${base-path}/internal/{outage,alarm,digest,scratch,shape}/**", "!$test"]
          deny: [{pkg: github.com/ginonce/ginonce}]
        redis:
          files: ["${base-path}/internal/redis/**", "!$test"]
          deny: [{pkg: github.com/ginonce/ginonce/internal/sql}]
        sql:
          files: ["${base-path}/internal/sql/**", "!$test"]
          deny: [{pkg: github.com/ginonce/ginonce/internal/redis}]
        client:
          files: ["${base-path}/client/**", "!$test"]
          deny: [{pkg: github.com/ginonce/ginonce}]
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    forbidigo:
      forbid: [{pattern: '^time\.(Now|Since|Until|Sleep)$', msg: the machine is told the time}]
    gocritic:
      disabled-checks: [appendAssign]
    misspell:
      ignore-rules: [cancelled]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      - {path-except: ^internal/machine/, linters: [forbidigo]}
      - {path: _test\.go$, linters: [forbidigo]}
      - {path: internal/http/guard/, linters: [bodyclose]} # it takes a *http.ResponseWriter for a *http.Response

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/ginonce/ginonce]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
