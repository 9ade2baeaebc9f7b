// `cargo xtask test browser` starts the servers and the Flink job, and sets these variables.
import { defineConfig } from '@playwright/test';

export default defineConfig({
  testDir: 'tests/browser',
  outputDir: process.env.RESULTS,
  reporter: 'list',
  forbidOnly: true,
  workers: 1,
  // Only a failing test waits this long, even on a busy machine.
  timeout: 180_000,
  expect: { timeout: 60_000 },
  use: {
    baseURL: process.env.FLINK_SERVER,
    viewport: { width: 1366, height: 768 },
    actionTimeout: 60_000,
    screenshot: 'only-on-failure',
    launchOptions: { executablePath: process.env.CHROMIUM, args: ['--disable-gpu', '--disable-quic'] },
  },
});
