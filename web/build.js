// Brings node_modules/ and dist/ up to date. Each is made again only when the contents of its inputs have changed,
// so cargo's builds, checks and profiles all share one build of the page.
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, readFileSync, readdirSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';

// The server's build script watches the same paths.
const PACKAGES = ['package.json', 'package-lock.json'];
const SOURCES = [...PACKAGES, 'index.html', 'src', 'tsconfig.json', 'vite.config.js'];

function files(path) {
  if (!statSync(path).isDirectory()) return [path];
  return readdirSync(path)
    .sort()
    .flatMap((name) => files(`${path}/${name}`));
}

function refresh(folder, inputs, [program, ...words], environment) {
  const hash = createHash('sha256').update(process.arch);
  for (const file of inputs.flatMap(files)) hash.update(`${file}\0`).update(readFileSync(file));
  const [stamp, digest] = [`${folder}/.inputs`, hash.digest('hex')];
  if (existsSync(stamp) && readFileSync(stamp, 'utf8') === digest) return;

  console.error(`==> Making web/${folder}`);
  rmSync(stamp, { force: true });
  try {
    execFileSync(program, words, { stdio: ['ignore', 2, 2], env: { ...process.env, ...environment } });
  } catch (error) {
    console.error(error.code === 'ENOENT' ? `${program} is not on PATH` : error.message);
    process.exit(1);
  }
  writeFileSync(stamp, digest);
}

process.chdir(fileURLToPath(new URL('.', import.meta.url)));
refresh('node_modules', PACKAGES, [
  'npm',
  'ci',
  '--include=dev',
  '--no-audit',
  '--no-fund',
  '--loglevel=error',
]);
refresh('dist', SOURCES, [process.execPath, 'node_modules/vite/bin/vite.js', 'build', '--logLevel=warn'], {
  NODE_ENV: 'production',
});
