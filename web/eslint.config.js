// Covers the whole checkout, so it runs from the checkout's root: see `lint` in package.json.
import js from '@eslint/js';
import hooks from 'eslint-plugin-react-hooks';
import { defineConfig, globalIgnores } from 'eslint/config';
import globals from 'globals';
import typescript from 'typescript-eslint';

const MARKUP = '/^(innerHTML|outerHTML|insertAdjacentHTML|dangerouslySetInnerHTML)$/';

export default defineConfig(
  globalIgnores(['target/', 'web/dist/']),
  js.configs.recommended,
  {
    rules: {
      eqeqeq: 'error',
      'no-restricted-syntax': [
        'error',
        {
          selector: `:matches(Identifier, JSXIdentifier)[name=${MARKUP}]`,
          message: 'Names are always text.',
        },
      ],
    },
  },
  {
    files: ['web/src/**/*.{ts,tsx}'],
    extends: [typescript.configs.strictTypeChecked, hooks.configs['recommended-latest']],
    languageOptions: { parserOptions: { project: 'web/tsconfig.json', tsconfigRootDir: process.cwd() } },
    rules: {
      '@typescript-eslint/no-confusing-void-expression': ['error', { ignoreArrowShorthand: true }],
      '@typescript-eslint/restrict-template-expressions': ['error', { allowNumber: true }],
    },
  },
  { files: ['web/tests/**/*.ts'], extends: [typescript.configs.strict] },
  { files: ['web/*.js'], languageOptions: { globals: globals.node } },
  { files: ['profiler-model/**/*.js'], languageOptions: { sourceType: 'script', globals: globals.browser } },
  {
    files: ['profiler-e2e/{node,panel}/*.js'],
    languageOptions: { sourceType: 'commonjs', globals: { ...globals.node, ...globals.browser } },
  },
);
