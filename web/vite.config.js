import license from 'rollup-plugin-license';
import { defineConfig } from 'vite';

/** Writes the bundled libraries' notices, and fails the build on a licence that is not permissive. */
const notices = license({
  thirdParty: {
    allow: {
      test: '(MIT OR ISC OR Apache-2.0 OR BSD-3-Clause)',
      failOnUnlicensed: true,
      failOnViolation: true,
    },
    output: 'dist/assets/licences.txt',
  },
});

export default defineConfig({
  // Relative addresses keep the page working under a proxy's path prefix.
  base: './',
  plugins: [{ ...notices, apply: 'build' }],
  build: {
    target: 'es2022',
    // The content security policy allows no `data:` address.
    assetsInlineLimit: 0,
    modulePreload: false,
    reportCompressedSize: false,
  },
  server: {
    host: '127.0.0.1',
    proxy: { '^/(api|ingest|readyz)': { target: process.env.PROFILER_SERVER ?? 'http://127.0.0.1:7070' } },
  },
  test: { include: ['tests/unit/*.test.ts'], pool: 'forks', isolate: false },
});
